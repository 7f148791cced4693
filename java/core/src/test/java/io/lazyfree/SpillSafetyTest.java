package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.internal.tasks.Account;
import io.lazyfree.internal.tasks.PoolTasks;
import io.lazyfree.internal.tasks.Timeouts;
import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A store moves nothing that a copy, a graph or a host view is using, and all that only garbage refers to. */
class SpillSafetyTest {
    private static final int SIZE = 6 << 20;
    private static final long NEVER = Duration.ofDays(1).toNanos();

    private final GpuPool pool = simulated().memory(MemoryKind.MANAGED).limit(8 * MIB).freeLeaks(true).build();
    private SpillStore store;

    @BeforeEach
    void open(@TempDir Path directory) {
        store = SpillStore.create(pool, 16 * MIB, directory);
    }

    @AfterEach
    void close() {
        store.close();
        pool.close();
    }

    private void spill() {
        pool.buffer(SIZE).close();
    }

    private void assertNothingMoves() {
        assertThatThrownBy(this::spill).isInstanceOf(GpuOutOfMemoryException.class);
        assertThat(store.hostBytes()).isZero();
    }

    @Test
    void aCopyKeepsItsBlockOnTheDeviceAfterItsViewHasClosed() {
        DeviceBuffer view = store.add(pool.buffer(SIZE)).acquire();
        DeviceBuffer row = view.slice(8, 8);
        row.view().whilePinned(() -> {
            row.close();
            view.close();
            assertNothingMoves();
        });
        spill();
    }

    @Test
    void aWriteThatRacesWithCloseAndASpillIsWholeOrRefused() {
        Spillable table = store.add(pool.buffer(SIZE));
        byte[] written = new byte[SIZE];
        byte[] back = new byte[SIZE];
        byte stored = 0;
        for (byte round = 1; round <= 10; round++) {
            Arrays.fill(written, round);
            DeviceBuffer view = table.acquire();
            CompletableFuture<Boolean> write =
                    CompletableFuture.runAsync(() -> view.copyFrom(written)).handle((none, refusal) -> refusal == null);
            while (view.view().blockViews() == 2 && !write.isDone()) {
                Thread.onSpinWait();
            }
            view.close();
            CompletableFuture.runAsync(this::spill).exceptionally(stillInUse -> null).join();
            stored = write.join() ? round : stored;
            Arrays.fill(written, stored);
            try (DeviceBuffer again = table.acquire()) {
                again.copyTo(back);
            }
            assertThat(Arrays.mismatch(written, back)).as("the first wrong byte").isNegative();
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"acquired", "acquired twice", "closed", "added"})
    void aGraphKeepsWhatItsCaptureSawWithoutBeingTold(String how) {
        GpuStream stream = pool.register(0x7000);
        DeviceBuffer buffer = pool.buffer(SIZE, how.equals("added") ? stream : GpuStream.DEFAULT);
        Spillable table = how.equals("added") ? null : store.add(buffer);
        DeviceBuffer earlier = how.equals("closed") ? table.acquire(stream) : null;
        try (CaptureScope graph = pool.beginCapture(stream)) {
            switch (how) {
                case "added" -> store.add(buffer);
                case "closed" -> earlier.close();
                default -> Arrays.stream(how.split(" ")).forEach(word -> table.acquire(stream).close());
            }
            graph.endCapture();
            assertNothingMoves();
        }
        spill();
    }

    @Test
    void theVictimIsTheOldestThatNoGraphHolds() {
        GpuStream stream = pool.register(0x7000);
        Spillable captured = store.add(pool.buffer(2 * MIB));
        try (CaptureScope graph = pool.beginCapture(stream)) {
            captured.acquire(stream).close();
            graph.endCapture();
            store.add(pool.buffer(4 * MIB));
            spill();
            assertThat(store.hostBytes()).isEqualTo(4 * MIB);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aHostViewBlocksASpillOnlyWhileItIsReachable(boolean inTask, @TempDir Path directory) {
        try (GpuPool plain = simulated().memory(MemoryKind.MANAGED).limit(8 * MIB).build();
                SpillStore own = SpillStore.create(plain, 0, directory);
                BufferScope scope = inTask ? Budget.of(plain, "all", SIZE).scope() : plain.scope()) {
            Account tasks = PoolTasks.of(plain.buffers).root();
            Spillable table = own.add(scope.buffer(SIZE));
            ByteBuffer[] held = new ByteBuffer[1];
            try (DeviceBuffer view = table.acquire()) {
                held[0] = view.hostView().put(0, (byte) 42);
            }
            tasks.setTimeouts(new Timeouts(NEVER, NEVER, NEVER, Duration.ofMillis(50).toNanos(), NEVER));
            assertThatThrownBy(() -> scope.buffer(SIZE)).isInstanceOf(GpuOutOfMemoryException.class);
            tasks.setTimeouts(Timeouts.USUAL);
            Reference.reachabilityFence(held);
            held[0] = null;
            scope.buffer(SIZE).close();
            try (DeviceBuffer view = table.acquire()) {
                assertThat(view.hostView().get(0)).isEqualTo((byte) 42);
            }
        }
    }

    @Test
    void aDiscardedHostViewBlocksNoSpillBesideABusyTask(@TempDir Path directory) {
        try (GpuPool plain = simulated().memory(MemoryKind.MANAGED).build();
                SpillStore own = SpillStore.create(plain, 0, directory);
                Budget budget = Budget.of(plain, "all", 7 * MIB);
                BufferScope busy = budget.scope(); BufferScope waiting = budget.scope()) {
            PoolTasks.of(plain.buffers).root().setTimeouts(new Timeouts(0, NEVER, NEVER, NEVER, NEVER));
            Spillable table = own.add(busy.buffer(SIZE));
            busy.buffer(256);
            try (DeviceBuffer view = table.acquire()) {
                view.hostView().put(0, (byte) 42);
            }
            assertThat(waiting.bufferAsync(SIZE)).succeedsWithin(Duration.ofMinutes(1));
        }
    }

    @Test
    void droppedStoresKeepNoOpenOneFromSpilling(@TempDir Path directory) {
        store.add(pool.buffer(SIZE));
        for (int i = 0; i < 200; i++) {
            SpillStore.create(pool, 2 * MIB, directory);
        }
        System.gc();
        pool.buffer(SIZE).close();
        assertThat(store.hostBytes()).isEqualTo(SIZE);
    }

    @Test
    void aHostViewThatIsCollectedJustAfterTheStoreWasAskedBlocksNoSpill(@TempDir Path directory) {
        try (GpuPool plain = simulated().memory(MemoryKind.MANAGED).limit(8 * MIB).build();
                SpillStore own = SpillStore.create(plain, 0, directory)) {
            DeviceBuffer buffer = plain.buffer(SIZE);
            ByteBuffer[] held = {buffer.hostView()};
            own.add(buffer);
            plain.addSpillHandler(bytes -> {
                held[0] = null;
                System.gc();
                plain.buffers.freeCollected();
                return false;
            });
            plain.buffer(SIZE).close();
            assertThat(own.diskBytes()).isEqualTo(SIZE);
        }
    }

    @Test
    void aViewThatWasAcquiredAndLeakedIsFreedLikeAnyBuffer() {
        Spillable table = store.add(pool.buffer(SIZE));
        table.acquire();
        spill();
        table.acquire();
        table.close();
        collectGarbageUntil(() -> pool.stats().liveBytes() == 0);
    }
}
