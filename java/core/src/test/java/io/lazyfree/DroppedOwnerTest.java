package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.jni.BlockRequest;
import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.logging.Level;
import java.util.stream.IntStream;
import javax.management.JMException;
import javax.management.ObjectName;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A store or a pool that nobody closed is collected, whatever it was used for. */
class DroppedOwnerTest {
    private final Fixtures.Log log = new Fixtures.Log(Level.WARNING);
    @TempDir
    Path directory;

    @AfterEach
    void stopListening() {
        log.close();
    }

    /** In a pool of 4 MiB, it leaves buffers on the device, on the host and on disk. */
    private List<Spillable> fillAStore(GpuPool pool, Budget budget) {
        SpillStore store = SpillStore.create(pool, 2 * MIB, directory);
        try (BufferScope scope = budget.scope()) {
            return IntStream.range(0, 5).mapToObj(index -> store.add(scope.buffer(2 * MIB))).toList();
        }
    }

    private static WeakReference<GpuPool> drop(GpuPoolBuilder builder, Consumer<GpuPool> use) {
        GpuPool pool = builder.limit(4 * MIB).build();
        use.accept(pool);
        return new WeakReference<>(pool);
    }

    @Test
    void aStoreLastsAsLongAsAnOpenSpillableAndThenFreesAllButWhatIsAcquired() {
        try (GpuPool pool = simulated().name("dropping").limit(4 * MIB).build()) {
            Budget budget = Budget.of(pool, "all", Long.MAX_VALUE);
            Spillable last = fillAStore(pool, budget).get(0);
            System.gc();
            try (DeviceBuffer view = last.acquire()) {
                last.close();
                collectGarbageUntil(() -> log.has("dropping: a SpillStore was never closed"));
                assertThat(List.of(pool.stats().liveBytes(), budget.usedBytes())).containsOnly(view.size());
            }
            assertThat(budget.usedBytes()).isZero();
            assertThat(log.has("dropping-spill")).isFalse();
            Reference.reachabilityFence(last);
        }
    }

    @Test
    void aRequestFindsTheMemoryOfAStoreThatHasJustBeenCollected() {
        try (GpuPool pool = simulated().limit(4 * MIB).build()) {
            for (int round = 0; round < 3; round++) {
                fillAStore(pool, Budget.of(pool, "all", Long.MAX_VALUE));
                System.gc();
                pool.buffer(4 * MIB).close();
            }
        }
    }

    @Test
    void soDoesOneThatFailedJustBeforeTheStoreLeftThePool() {
        try (GpuPool pool = simulated().name("racing").limit(4 * MIB).build()) {
            Spillable table = SpillStore.create(pool, 0, directory).add(pool.buffer(4 * MIB));
            assertThat(pool.buffers.core().allocate(4 * MIB, 0, 0)).isNegative();
            Reference.reachabilityFence(table);
            table = null;
            collectGarbageUntil(() -> log.has("racing: a SpillStore was never closed"));
            long address = pool.buffers.spill(new BlockRequest(4 * MIB, 0, 0), new NoRoom(4 * MIB, false));
            assertThat(pool.sizeOf(address)).isEqualTo(4 * MIB);
        }
    }

    @Test
    void aPoolThatIsDroppedWithItsStoreGivesAllItsMemoryBack() {
        Path trace = directory.resolve("trace.csv");
        drop(simulated().name("both").recordTrace(trace), pool -> {
            List<Spillable> tables = fillAStore(pool, Budget.of(pool, "all", Long.MAX_VALUE));
            pool.addSpillHandler(bytes -> tables.isEmpty());
        });
        collectGarbageUntil(() -> hasEnded(trace));
        assertThat(log.messages()).noneMatch(text -> text.startsWith("both"));
    }

    @Test
    void soDoesOneThatFreesLeaksAndIsDroppedWithThem() {
        Path trace = directory.resolve("trace.csv");
        drop(simulated().freeLeaks(true).recordTrace(trace), pool -> {
            List<DeviceBuffer> leaks = List.of(pool.buffer(8), pool.buffer(8).slice(0, 4));
            pool.addSpillHandler(bytes -> leaks.isEmpty());
        });
        collectGarbageUntil(() -> hasEnded(trace));
    }

    @Test
    void neitherTheSourceOfACopyNorItsTransferKeepsTheTargetsPool() {
        Path trace = directory.resolve("trace.csv");
        try (GpuPool lasting = simulated().build(); DeviceBuffer source = lasting.buffer(8)) {
            Transfer[] transfer = new Transfer[1];
            drop(simulated().recordTrace(trace), pool -> {
                try (DeviceBuffer target = pool.buffer(8)) {
                    transfer[0] = target.copyFrom(source);
                }
            });
            collectGarbageUntil(() -> hasEnded(trace));
            source.fill((byte) 1).await();
            assertThat(transfer[0].isDone()).isTrue();
        }
    }

    @Test
    void aHostViewKeepsOnlyItsOwnBytesOfADroppedPool() {
        Path trace = directory.resolve("trace.csv");
        ByteBuffer[] view = new ByteBuffer[1];
        drop(simulated().memory(MemoryKind.PINNED_HOST).recordTrace(trace), pool -> {
            try (DeviceBuffer buffer = pool.buffer(8)) {
                view[0] = buffer.hostView().putLong(0, 7);
            }
        });
        collectGarbageUntil(() -> hasEnded(trace));
        assertThat(view[0].getLong(0)).isEqualTo(7);
    }

    private static boolean hasEnded(Path trace) {
        try {
            return Files.readString(trace).endsWith("#lazyfree end\n");
        } catch (IOException e) {
            throw new AssertionError(e);
        }
    }

    @Test
    void aPoolIsCollectedWithATasksBufferStillOpen() {
        WeakReference<GpuPool> dropped = drop(simulated(), pool -> CompletableFuture
                .runAsync(() -> Budget.of(pool, "all", MIB).scope().buffer(8), it -> new Thread(it).start()).join());
        collectGarbageUntil(() -> dropped.refersTo(null));
    }

    @Test
    void aPoolLeavesJmxWhenItIsCollected() throws JMException {
        ObjectName name = new ObjectName("io.lazyfree:type=GpuPool,name=dropped");
        drop(simulated().jmxName("dropped"), pool -> { });
        drop(simulated().jmxName("dropped"), pool -> { });
        collectGarbageUntil(() -> !ManagementFactory.getPlatformMBeanServer().isRegistered(name));
    }
}
