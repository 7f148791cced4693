package io.lazyfree.tasks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SpillStoreTest extends OnSmallPool {
    @TempDir
    Path directory;

    private SpillStore store;

    @AfterEach
    void noFileIsLeft() {
        store.close();
        assertThat(directory).isEmptyDirectory();
    }

    private void open(long hostBytes) {
        store = SpillStore.create(pool, hostBytes, directory);
    }

    private Spillable add(long bytes, int mark) {
        return store.add(marked(pool.buffer(bytes), mark));
    }

    private static int markOf(Spillable spillable) {
        try (DeviceBuffer buffer = spillable.acquire()) {
            return markOf(buffer);
        }
    }

    private void spillAll() {
        pool.free(pool.allocate(64 * MIB));
    }

    @Test
    void theLeastRecentlyUsedGoesToTheHostAndThenToDisk() {
        open(20 * MIB);
        List<Spillable> tables = List.of(add(16 * MIB, 0), add(14 * MIB, 1), add(12 * MIB, 2), add(22 * MIB, 3));
        markOf(tables.get(0));
        try (DeviceBuffer first = pool.buffer(14 * MIB)) {
            assertThat(List.of(store.hostBytes(), store.diskBytes())).containsExactly(first.size(), 0L);
            pool.buffer(12 * MIB).close();
            assertThat(List.of(store.hostBytes(), store.diskBytes())).containsExactly(12 * MIB, 14 * MIB);
        }
        spillAll();
        assertThat(tables).extracting(SpillStoreTest::markOf).containsExactly(0, 1, 2, 3);
        assertThat(List.of(store.hostBytes(), store.diskBytes())).containsOnly(0L);
    }

    @ParameterizedTest
    @ValueSource(longs = {0, 1000, 8 << 20})
    void everyByteComesBackAndSoDoesWhatIsWritten(long hostBytes) {
        open(hostBytes);
        byte[] bytes = new byte[(2 << 20) + 13];
        Spillable table = store.add(pool.buffer(bytes.length, GpuStream.DEFAULT, AllocationTag.of("table")));
        Spillable empty = store.add(pool.buffer(0));
        for (int seed = 0; seed < 2; seed++) {
            new Random(seed).nextBytes(bytes);
            try (DeviceBuffer buffer = table.acquire()) {
                buffer.copyFrom(bytes);
            }
            spillAll();
            byte[] back = new byte[bytes.length];
            try (DeviceBuffer buffer = table.acquire(); DeviceBuffer nothing = empty.acquire()) {
                buffer.copyTo(back);
                assertThat(buffer.tag()).hasToString("table");
                assertThat(nothing.size()).isZero();
            }
            assertThat(back).isEqualTo(bytes);
        }
    }

    @Test
    void aBufferIsNotMovedWhileAnyViewOfItIsOpen() {
        open(64 * MIB);
        DeviceBuffer original = marked(pool.buffer(8 * MIB), 1);
        DeviceBuffer earlier = original.slice(0, 4);
        Spillable table = store.add(original);
        assertThatIllegalStateException().isThrownBy(original::address);
        assertThatThrownBy(this::spillAll).isInstanceOf(GpuOutOfMemoryException.class);
        DeviceBuffer view = table.acquire();
        DeviceBuffer row = view.slice(0, 4);
        List.of(earlier, view).forEach(DeviceBuffer::close);
        assertThatThrownBy(this::spillAll).isInstanceOf(GpuOutOfMemoryException.class);
        row.close();
        spillAll();
        assertThat(markOf(table)).isOne();
    }

    /** The simulated device refuses reuse under pending work, and any touch of a stream that has ended. */
    @Test
    void aMoveFollowsTheWorkOnEveryStreamEvenOneThatHasEnded() {
        open(64 * MIB);
        Spillable table;
        try (GpuStream own = pool.register(0x70); GpuStream other = pool.register(0x80)) {
            table = store.add(pool.buffer(4 * MIB, own));
            try (DeviceBuffer view = table.acquire(other)) {
                assertThat(view.stream()).isSameAs(other);
                marked(view, 5);
            }
            spillAll();
            try (DeviceBuffer view = table.acquire()) {
                assertThat(view.stream()).isSameAs(own);
                assertThat(markOf(view)).isEqualTo(5);
                marked(view, 6);
            }
        }
        Spillable onRaw = store.add(marked(pool.buffer(MIB, GpuStream.of(0x90)), 7));
        for (int round = 0; round < 2; round++) {
            spillAll();
            assertThat(List.of(table, onRaw)).extracting(SpillStoreTest::markOf).containsExactly(6, 7);
        }
    }

    @Test
    void aFullBudgetSpillsOnlyItsOwnAndPaysWhenTheyComeBack() {
        open(64 * MIB);
        Budget tenant = all.child("tenant", 16 * MIB);
        add(2 * MIB, 0);
        List<Spillable> own = IntStream.range(0, 3)
                .mapToObj(i -> whole(tenant, scope -> store.add(marked(scope.buffer(8 * MIB), i)))).toList();
        assertThat(store.hostBytes()).isEqualTo(8 * MIB);
        assertThat(own).extracting(SpillStoreTest::markOf).containsExactly(0, 1, 2);
        assertThat(List.of(tenant.usedBytes(), store.hostBytes())).containsExactly(16 * MIB, 8 * MIB);
        tenant.setLimit(0);
        assertThatThrownBy(own.get(0)::acquire).hasMessageContaining("budget reached");
        tenant.close();
        assertThat(markOf(own.get(0))).isZero();
    }

    @Test
    void inATaskAnAcquireWaitsForAnotherToLetGo() {
        open(96 * MIB);
        Spillable first = add(40 * MIB, 1);
        Spillable second = add(40 * MIB, 2);
        assertThat(OnSmallPool.<Integer>whole(all, scope -> {
            DeviceBuffer held = second.acquire();
            Worker<Integer> waiter = new Worker<>(() -> whole(all, other -> markOf(first))).waiting();
            held.close();
            return waiter.result();
        })).isOne();
    }

    @Test
    void threadsThatWantOneBufferShareOneCopy() {
        open(64 * MIB);
        Spillable table = add(40 * MIB, 9);
        spillAll();
        CountDownLatch start = new CountDownLatch(4);
        assertThat(IntStream.range(0, 4).mapToObj(i -> new Worker<>(() -> {
            meet(start);
            return markOf(table);
        })).toList()).extracting(Worker::result).containsOnly(9);
    }

    @Test
    void aSpillHandlerMayAcquireEvenWhatIsBeingBroughtBack() {
        open(64 * MIB);
        Spillable table = add(16 * MIB, 4);
        DeviceBuffer cache = pool.buffer(64 * MIB);
        List<Integer> seen = new ArrayList<>();
        pool.addSpillHandler(bytes -> {
            assertThatThrownBy(table::acquire).isInstanceOf(GpuOutOfMemoryException.class);
            cache.close();
            return seen.add(markOf(table));
        });
        assertThat(OnSmallPool.<Integer>whole(all, scope -> markOf(table))).isEqualTo(4);
        assertThat(seen).containsExactly(4);
    }

    @Test
    void aSpillableThatIsClosedGivesUpItsPlaceOnDisk() {
        open(0);
        Spillable table = add(MIB, 1);
        spillAll();
        table.close();
        assertThat(store.diskBytes()).isZero();
        assertThatIllegalStateException().isThrownBy(table::acquire).withMessageContaining("buffer is closed");
    }

    @Test
    void aDiskThatTakesNothingFailsTheAllocationAndLosesNothing() throws IOException {
        open(16 * MIB);
        List<Spillable> tables = IntStream.range(0, 4).mapToObj(i -> add(16 * MIB, i)).toList();
        Files.delete(directory);
        Files.createFile(directory);
        assertThatThrownBy(() -> whole(all, scope -> scope.buffer(32 * MIB))).isInstanceOf(UncheckedIOException.class)
                .hasMessageContaining("cannot spill 16 MiB to " + directory);
        assertThat(tables).extracting(SpillStoreTest::markOf).containsExactly(0, 1, 2, 3);
        Files.delete(directory);
        spillAll();
        assertThat(tables).extracting(SpillStoreTest::markOf).containsExactly(0, 1, 2, 3);
    }

    @Test
    void aFullDiskStopsNothingThatNeedsNoFile(@TempDir Path elsewhere) throws IOException {
        open(0);
        Path broken = elsewhere.resolve("broken");
        try (SpillStore full = SpillStore.create(pool, 0, broken)) {
            Spillable first = add(24 * MIB, 1);
            Spillable second = add(24 * MIB, 2);
            spillAll();
            Files.delete(broken);
            Files.createFile(broken);
            full.add(pool.buffer(24 * MIB));
            first.acquireReadOnly().close();
            second.acquireReadOnly().close();
            second.close();

            Holder holder = hold(all, 32 * MIB);
            Worker<Integer> waiter = new Worker<>(() -> all.run(scope -> markOf(first))).waiting();
            holder.finish();
            assertThat(waiter.result()).isOne();
            assertThat(List.of(pool.stats().failures(), pool.stats().spilledBytes())).containsExactly(0L, 48 * MIB);
        }
    }

    @Test
    void theColdestOfAllStoresGoesFirst() {
        open(64 * MIB);
        try (SpillStore cold = SpillStore.create(pool, 64 * MIB, directory)) {
            IntStream.range(0, 7).forEach(i -> cold.add(pool.buffer(8 * MIB)));
            List<Spillable> busy = IntStream.range(0, 4).mapToObj(i -> add(4 * MIB, i)).toList();
            IntStream.range(0, 40).forEach(i -> busy.get(i % 4).acquire().close());
            assertThat(List.of(cold.hostBytes(), pool.stats().spilledBytes())).containsOnly(8 * MIB);
        }
    }

    @ParameterizedTest
    @ValueSource(longs = {48 << 10, 600 << 10, 1200 << 10})
    void smallVictimsAreChosenByTheRoomThatTheyFree(long size) {
        open(64 * MIB);
        List<Spillable> items = new ArrayList<>();
        List<DeviceBuffer> fixed = new ArrayList<>();
        while (store.hostBytes() == 0) {
            items.add(store.add(pool.buffer(size)));
            if (items.size() * size < 24 * MIB && items.size() % 3 == 0) {
                fixed.add(pool.buffer(size));
            }
        }
        Collections.shuffle(items, new Random(1));
        // A read counts as a use, and moves nothing.
        items.forEach(item -> item.copyTo(new byte[1], 0));
        long before = store.hostBytes();
        pool.buffer(4 * MIB).close();
        assertThat(store.hostBytes() - before).isLessThanOrEqualTo(12 * MIB);
        fixed.forEach(DeviceBuffer::close);
    }

    @ParameterizedTest
    @ValueSource(longs = {0, 8 << 20})
    void whatWasOnlyReadIsNotWrittenOutAgain(long hostBytes) {
        open(hostBytes);
        Budget tenant = all.child("tenant", 8 * MIB);
        Spillable table = tenant.run(scope -> store.add(marked(scope.buffer(4 * MIB), 1)));
        for (int round = 0; round < 3; round++) {
            spillAll();
            try (DeviceBuffer view = table.acquireReadOnly(); DeviceBuffer row = view.slice(0, 4)) {
                assertThat(markOf(view)).isOne();
                assertThatThrownBy(() -> row.copyFrom(new int[1])).isInstanceOf(ReadOnlyBufferException.class);
                assertThatThrownBy(() -> view.fill((byte) 0)).isInstanceOf(ReadOnlyBufferException.class);
            }
        }
        assertThat(tenant.stats()).extracting(BudgetStats::spilledBytes, BudgetStats::restoredBytes)
                .containsExactly(4 * MIB, 12 * MIB);
        try (DeviceBuffer view = table.acquire()) {
            marked(view, 2);
        }
        spillAll();
        assertThat(markOf(table)).isEqualTo(2);
    }

    @Test
    void aSpareCopyLeavesTheHostBeforeAnythingGoesToDisk() {
        open(8 * MIB);
        Spillable read = add(8 * MIB, 1);
        spillAll();
        try (DeviceBuffer view = read.acquireReadOnly()) {
            add(8 * MIB, 2);
            pool.buffer(64 * MIB - view.size()).close();
            assertThat(List.of(store.hostBytes(), store.diskBytes())).containsExactly(8 * MIB, 0L);
        }
        spillAll();
        assertThat(markOf(read)).isOne();
    }

    @ParameterizedTest
    @ValueSource(longs = {-1, 0, 8 << 20})
    void aRangeIsReadFromWhereverItIs(long hostBytes) {
        open(Math.max(0, hostBytes));
        Random random = new Random(1);
        byte[] bytes = new byte[(3 << 20) + 13];
        random.nextBytes(bytes);
        DeviceBuffer buffer = pool.buffer(bytes.length);
        buffer.copyFrom(bytes);
        Spillable table = store.add(buffer);
        if (hostBytes >= 0) {
            spillAll();
        }
        long read = 0;
        for (int round = 0; round < 40; round++) {
            byte[] range = new byte[round == 0 ? bytes.length : random.nextInt(1 << random.nextInt(22))];
            int start = random.nextInt(bytes.length - range.length + 1);
            byte[] expected = Arrays.copyOfRange(bytes, start, start + range.length);
            try (DeviceBuffer target = pool.buffer(range.length)) {
                table.copyTo(target, start);
                target.copyTo(range);
            }
            ByteBuffer direct = ByteBuffer.allocateDirect(range.length + 1).position(1);
            table.copyTo(direct, start);
            assertThat(List.of(ByteBuffer.wrap(range), direct.flip().position(1)))
                    .containsOnly(ByteBuffer.wrap(expected));
            read += 2L * range.length;
        }
        assertThat(pool.stats().restoredBytes()).isEqualTo(hostBytes < 0 ? 0 : read);
        assertThat(pool.stats().liveBytes()).isEqualTo(hostBytes < 0 ? bytes.length : 0);
        assertThatThrownBy(() -> table.copyTo(new byte[2], bytes.length - 1))
                .isInstanceOf(IndexOutOfBoundsException.class);
    }

    @Test
    void anInterruptHarmsNoMove() {
        open(0);
        Spillable table = add(MIB, 1);
        Thread.currentThread().interrupt();
        spillAll();
        assertThat(markOf(table)).isOne();
        assertThat(Thread.interrupted()).isTrue();
    }

    @Test
    void aViewOutlivesItsStoreAndAStoreItsPool() {
        open(MIB);
        Spillable table = add(MIB, 1);
        try (DeviceBuffer view = table.acquire()) {
            store.close();
            assertThat(markOf(view)).isOne();
            assertThatIllegalStateException().isThrownBy(() -> store.add(view)).withMessageContaining("store is");
            assertThatIllegalStateException().isThrownBy(table::acquire);
        }
        open(MIB);
        Spillable late = add(4 * MIB, 2);
        spillAll();
        add(MIB, 3);
        pool.close();
        assertThatIllegalStateException().isThrownBy(late::acquire).withMessageContaining("pool is closed");
    }

    @Test
    void misuseIsRefusedAndChangesNothing(@TempDir Path elsewhere) throws IOException {
        open(0);
        try (GpuPool other = GpuPool.builder().simulated(64 * MIB).build(); DeviceBuffer foreign = other.buffer(4);
                DeviceBuffer view = add(MIB, 1).acquire()) {
            assertThatIllegalArgumentException().isThrownBy(() -> store.add(foreign)).withMessageContaining("pool");
            assertThatIllegalArgumentException().isThrownBy(() -> store.add(view)).withMessageContaining("already");
            assertThat(markOf(view)).isOne();
        }
        Path file = Files.createFile(elsewhere.resolve("file"));
        assertThatThrownBy(() -> SpillStore.create(pool, MIB, file))
                .hasMessageContainingAll("cannot make a folder", "is not a directory");
        assertThatIllegalArgumentException().isThrownBy(() -> SpillStore.create(pool, Long.MAX_VALUE, elsewhere))
                .withMessageContaining("pinned at once");
        assertThatIllegalArgumentException().isThrownBy(() -> SpillStore.create(pool, -1, elsewhere));
    }

    @Test
    void anEmptySliceDoesNotKeepItsBlock() {
        open(0);
        Spillable empty = whole(all, scope -> store.add(scope.buffer(48 * MIB).slice(8, 0)));
        spillAll();
        try (DeviceBuffer view = empty.acquire()) {
            assertThat(view.size()).isZero();
        }
    }

    @Test
    void anAcquireOutlivesTheBudgetOfItsThreadsScope() {
        open(0);
        Spillable table = add(MIB, 1);
        Budget tenant = all.child("tenant", MIB);
        BufferScope scope = tenant.scope();
        tenant.close();
        assertThat(markOf(table)).isOne();
        scope.close();
    }

    @Test
    void aWaitingAcquireOutlivesItsThreadsScope() {
        open(64 * MIB);
        Spillable table = add(40 * MIB, 1);
        Holder holder = hold(all, 40 * MIB);
        CompletableFuture<BufferScope> opened = new CompletableFuture<>();
        Worker<Integer> waiter = new Worker<>(() -> all.run(work -> {
            opened.complete(all.scope());
            return markOf(table);
        })).waiting();
        opened.join().close();
        holder.finish();
        assertThat(waiter.result()).isOne();
    }

    @Test
    void aBufferThatIsAcquiredAlreadyIsAcquiredWithNoQueue() {
        open(0);
        Spillable weights = add(2 * MIB, 1);
        Budget hasty = all.child("hasty", MIB);
        hasty.setMaxWait(SOON);
        try (DeviceBuffer held = weights.acquire(); BufferScope holder = all.scope(); BufferScope older = all.scope()) {
            holder.buffer(40 * MIB);
            CompletableFuture<DeviceBuffer> queued = older.bufferAsync(40 * MIB);
            assertThat(hasty.<Integer>run(scope -> markOf(weights))).isEqualTo(markOf(held));
            assertThat(queued).isNotDone();
        }
    }
}
