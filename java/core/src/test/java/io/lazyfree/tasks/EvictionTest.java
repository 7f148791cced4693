package io.lazyfree.tasks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.Heap;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What a spill gives up, and what its choice costs. */
class EvictionTest extends OnSmallPool {
    @TempDir
    Path directory;

    private SpillStore store;

    @AfterEach
    void close() {
        store.close();
    }

    private void open(long hostBytes) {
        store = SpillStore.create(pool, hostBytes, directory);
    }

    private Spillable add(long bytes) {
        return store.add(pool.buffer(bytes));
    }

    /** Reads or sets this process's limit on the size of a file, which stands in for a full disk. */
    private static String prlimit(String option) throws IOException, InterruptedException {
        Process process = new ProcessBuilder("prlimit", "--pid=" + ProcessHandle.current().pid(), option,
                "--output=SOFT", "--noheadings").start();
        assertThat(process.waitFor()).isZero();
        return new String(process.getInputStream().readAllBytes()).strip();
    }

    private static void withDiskOf(long bytes, Runnable work) throws IOException, InterruptedException {
        assumeTrue(OS.LINUX.isCurrentOs() && Files.isExecutable(Path.of("/usr/bin/prlimit")), "it needs prlimit");
        String before = prlimit("--fsize");
        prlimit("--fsize=" + bytes + ":");
        try {
            work.run();
        } finally {
            prlimit("--fsize=" + before + ":");
        }
    }

    @Test
    void aDiskThatIsTooFullForTheOldestStillTakesSmallerVictims() throws IOException, InterruptedException {
        open(0);
        List.of(56, 4, 4).forEach(mebibytes -> add(mebibytes * MIB));
        withDiskOf(20 * MIB, () -> pool.buffer(4 * MIB).close());
        assertThat(store.diskBytes()).isEqualTo(4 * MIB);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void nothingIsSpilledForARequestThatMemoryOutsideTasksKeepsFromFitting(boolean inBudget) {
        open(0);
        Budget budget = inBudget ? all.child("tenant", 56 * MIB) : all;
        try (BufferScope scope = budget.scope()) {
            DeviceBuffer weights = budget.run(own -> own.keep(own.buffer(32 * MIB)));
            IntStream.range(0, 4).forEach(i -> store.add(scope.buffer(4 * MIB)));
            CompletableFuture<DeviceBuffer> large = scope.bufferAsync(52 * MIB);
            assertThat(store.diskBytes()).isZero();
            weights.close();
            assertThat(large.join().size()).isEqualTo(52 * MIB);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void anInputThatMustBeSplitFirstStillHasRoomMadeForIt(boolean onHelperThread) {
        open(0);
        setTimeouts(NEVER, SOON, NEVER);
        try (DeviceBuffer weights = pool.buffer(40 * MIB); BufferScope busy = all.scope()) {
            add(weights.size() / 2);
            busy.buffer(2 * MIB);
            List<Long> parts = all.run(32, OnSmallPool::halves, (scope, size) -> onHelperThread
                    ? new Worker<>(() -> scope.buffer(size * MIB).size()).result() : scope.buffer(size * MIB).size());
            assertThat(parts).containsExactly(16 * MIB, 16 * MIB);
        }
    }

    @Test
    void soDoesARequestStraightFromThePoolThatAnotherTaskMustGiveWayFor() {
        open(0);
        add(24 * MIB);
        try (BufferScope older = all.scope()) {
            older.buffer(18 * MIB);
            Worker<Long> younger = new Worker<>(() -> {
                try (BufferScope scope = all.scope()) {
                    scope.buffer(18 * MIB);
                    return pool.allocate(40 * MIB);
                }
            }).waiting();
            pool.buffer(40 * MIB).close();
            assertThatThrownBy(younger::result).isInstanceOf(GpuOutOfMemoryException.class);
        }
    }

    @Test
    void soDoesOneThatAnotherHandlerMustHelpWith() {
        open(0);
        add(16 * MIB);
        try (DeviceBuffer weights = pool.buffer(32 * MIB)) {
            DeviceBuffer spare = pool.buffer(16 * MIB);
            pool.addSpillHandler(bytesNeeded -> {
                boolean isEnough = bytesNeeded <= 16 * MIB;
                if (isEnough) {
                    spare.close();
                }
                return isEnough;
            });
            pool.buffer(weights.size() - 4 * MIB).close();
            assertThat(store.diskBytes()).isEqualTo(16 * MIB);
        }
    }

    /** The oldest two lie apart, and none empties a page. */
    @Test
    void aSmallSliceOfALargeBlockIsALargeVictim() {
        open(MIB);
        try (BufferScope scope = pool.scope()) {
            List<DeviceBuffer> blocks = Stream.generate(() -> scope.buffer(5 * MIB / 4)).limit(7).toList();
            scope.buffer(64 * MIB - 35 * MIB / 4);
            for (int index : new int[] {1, 3, 5, 6}) {
                store.add(blocks.get(index).slice(0, 64));
                blocks.get(index).close();
            }
            assertThat(scope.tryBuffer(5 * MIB / 2)).isPresent();
        }
    }

    /** Every 32nd of the smaller buffers cannot be spilled, and the others were used in no order. */
    @ParameterizedTest
    @CsvSource({"64, 256, 1280", "64, 1024, 5120", "300, 1000, 6000", "1025, 64, 4100", "1536, 64, 4608"})
    void aSmallRequestSpillsNeighbours(long bufferKib, long requestKib, long mostKib) {
        open(128 * MIB);
        try (BufferScope scope = pool.scope()) {
            List<DeviceBuffer> buffers = Stream.generate(() -> scope.tryBuffer(bufferKib << 10))
                    .takeWhile(Optional::isPresent).map(Optional::get)
                    .sorted(Comparator.comparingLong(DeviceBuffer::address)).toList();
            List<DeviceBuffer> idle = new ArrayList<>(IntStream.range(0, buffers.size())
                    .filter(i -> i % 32 != 0).mapToObj(buffers::get).toList());
            Collections.shuffle(idle, new Random(1));
            idle.forEach(store::add);
            assertThat(scope.tryBuffer(requestKib << 10)).isPresent();
            assertThat(pool.stats().spilledBytes()).isLessThanOrEqualTo(mostKib << 10);
        }
    }

    @ParameterizedTest
    @ValueSource(longs = {16 << 20, 32 << 20})
    void aFullDiskTakesSpareCopiesOnlyIfTheyAreEnough(long dirtyBytes) throws IOException, InterruptedException {
        open(0);
        Budget tenant = all.child("tenant", 16 * MIB + dirtyBytes);
        Spillable clean = tenant.run(scope -> store.add(marked(scope.buffer(16 * MIB), 1)));
        pool.buffer(64 * MIB).close();
        Spillable dirty = tenant.run(scope -> store.add(marked(scope.buffer(dirtyBytes), 2)));
        clean.acquireReadOnly().close();
        try (BufferScope scope = tenant.scope()) {
            withDiskOf(20 * MIB, () -> assertThat(scope.tryBuffer(16 * MIB)).isPresent());
        }
        assertThat(pool.stats().spilledBytes()).isEqualTo(dirtyBytes > clean.size() ? 16 * MIB : 32 * MIB);
        try (DeviceBuffer first = clean.acquire(); DeviceBuffer second = dirty.acquire()) {
            assertThat(List.of(markOf(first), markOf(second))).containsExactly(1, 2);
        }
    }

    /** The work is counted as the bytes that the thread takes from the heap. */
    private long workOfLargeSpills() {
        List<Spillable> tables = IntStream.range(0, 20).mapToObj(i -> add(4 * MIB)).toList();
        long before = Heap.allocatedBytes();
        tables.forEach(table -> table.acquireReadOnly().close());
        long work = Heap.allocatedBytes() - before;
        tables.forEach(Spillable::close);
        return work;
    }

    @Test
    void coldSmallBuffersAddNoWorkToASpillThatALargeVictimServes() {
        open(128 * MIB);
        long alone = workOfLargeSpills();
        try (BufferScope fixed = pool.scope()) {
            for (int i = 0; i < 20_000; i++) {
                store.add(pool.buffer(256));
                if (i % 500 == 0) {
                    fixed.buffer(256);
                }
            }
            assertThat(workOfLargeSpills()).isLessThan(3 * alone);
        }
    }

    @Test
    void coldSmallBuffersStillLeaveInTheEndForLargeOnesInUse() {
        open(128 * MIB);
        IntStream.range(0, 512).forEach(i -> store.add(pool.buffer(64 << 10)));
        List<Spillable> busy = IntStream.range(0, 9).mapToObj(i -> add(4 * MIB)).toList();
        Runnable round = () -> busy.forEach(table -> table.acquireReadOnly().close());
        IntStream.range(0, 10).forEach(i -> round.run());
        long restored = pool.stats().restoredBytes();
        round.run();
        assertThat(pool.stats().restoredBytes()).isEqualTo(restored);
    }
}
