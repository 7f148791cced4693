package io.lazyfree;

import static io.lazyfree.Await.awaitUntil;
import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.logging.Level;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Spilling across the boundary, in both directions. */
@Timeout(120)
class NativeSpillTest {
    private static final long NO_ROOM = -NativeClient.OUT_OF_MEMORY;

    private final GpuPool pool = GpuPool.builder().simulated(1024 * MIB).limit(8 * MIB).build();
    private final long pointer = NativeInterop.poolPointer(pool);
    private final AtomicInteger asked = new AtomicInteger();

    @BeforeAll
    static void loadClient() throws IOException, InterruptedException {
        NativeClient.load();
    }

    @AfterEach
    void close() {
        assertThat(NativeClient.removeHandler(pointer)).isZero();
        pool.close();
    }

    private long[] fill(long blockBytes) {
        return LongStream.range(0, 8 * MIB / blockBytes).map(i -> pool.allocate(blockBytes)).toArray();
    }

    private void fillAndSpill(Runnable alsoInHandler) {
        Deque<Long> blocks = new ArrayDeque<>(LongStream.of(fill(2 * MIB)).boxed().toList());
        pool.addSpillHandler(needed -> {
            alsoInHandler.run();
            pool.free(blocks.pop());
            return true;
        });
    }

    @Test
    void aFailureInCCountsOnceAndIsInJavasLogWhenTheCallReturns() {
        fill(2 * MIB);
        pool.addSpillHandler(needed -> {
            throw new IllegalStateException("the disk is full");
        });
        try (Fixtures.Log log = new Fixtures.Log(Level.WARNING)) {
            assertThat(NativeClient.allocateOnANewThread(pointer, 16 * MIB)).isEqualTo(NO_ROOM);
            assertThat(log.has(pool.name() + ": out of GPU memory")).isTrue();
            assertThat(NativeClient.allocate(pointer, MIB)).isEqualTo(NO_ROOM);
        }
        assertThat(pool.stats().failures()).isEqualTo(2);
    }

    @Test
    void javasHandlersRunOnTheThreadThatAllocatesFromC() {
        List<Thread> threads = new ArrayList<>();
        fillAndSpill(() -> threads.add(Thread.currentThread()));
        long block = NativeClient.allocate(pointer, 4 * MIB);
        assertThat(pool.sizeOf(block)).isEqualTo(4 * MIB);
        assertThat(threads).containsExactly(Thread.currentThread(), Thread.currentThread());
        assertThat(List.of(pool.stats().spills(), pool.stats().failures())).containsExactly(2L, 0L);
        assertThat(pool.liveByTag()).contains(new TagUsage("native code", 4 * MIB, 1));
    }

    @Test
    void aThreadThatTheJvmDoesNotKnowIsADaemonOnlyForTheSpill() {
        List<Thread> threads = new ArrayList<>();
        fillAndSpill(() -> threads.add(Thread.currentThread()));
        assertThat(NativeClient.allocateOnANewThread(pointer, 2 * MIB)).isPositive();
        assertThat(threads).singleElement().matches(thread -> thread.isDaemon() && !thread.isAlive());
    }

    @Test
    void aSpillStoreRescuesAnAllocationFromC(@TempDir Path folder) {
        byte[] bytes = new byte[(int) (6 * MIB)];
        new Random(1).nextBytes(bytes);
        try (SpillStore store = SpillStore.create(pool, 16 * MIB, folder)) {
            DeviceBuffer buffer = pool.buffer(bytes.length);
            buffer.copyFrom(bytes);
            Spillable table = store.add(buffer);
            long block = NativeClient.allocateOnANewThread(pointer, 6 * MIB);
            assertThat(store.hostBytes()).isEqualTo(bytes.length);
            pool.fill(block, (byte) 0);
            assertThat(NativeClient.free(pointer, block)).isZero();
            try (DeviceBuffer back = table.acquire()) {
                byte[] read = new byte[bytes.length];
                back.copyTo(read);
                assertThat(read).isEqualTo(bytes);
            }
        }
    }

    @Test
    void onATasksThreadAnAllocationFromCWaits() {
        Budget all = Budget.of(pool, "all", Long.MAX_VALUE);
        CompletableFuture<Long> waiter;
        BufferScope holder = all.scope();
        try (holder) {
            long block = NativeClient.allocate(pointer, 6 * MIB);
            waiter = CompletableFuture.supplyAsync(() -> all.run(scope -> NativeClient.allocate(pointer, 6 * MIB)));
            awaitUntil(() -> all.stats().waiting() > 0);
            assertThat(NativeClient.free(pointer, block)).isZero();
            assertThat(waiter.join()).isPositive();
        }
        assertThat(pool.stats().failures()).isZero();
    }

    /** Like a library, it throws an exception of its own, and frees what it has. */
    private void holdFromC(long bytes, Runnable meanwhile) {
        long block = NativeClient.allocate(pointer, bytes);
        if (block < 0) {
            throw new IllegalStateException(NativeClient.lastError());
        }
        try {
            meanwhile.run();
        } finally {
            NativeClient.free(pointer, block);
        }
    }

    @Test
    void workThatAllocatesFromCIsRolledBackOrSplitAndFailsOnce() {
        Budget all = Budget.of(pool, "all", Long.MAX_VALUE);
        Phaser bothHold = new Phaser(2);
        Fixtures.inParallel(2, thread -> all.run(scope -> {
            holdFromC(4 * MIB, () -> {
                if (bothHold.getPhase() == 0) {
                    bothHold.arriveAndAwaitAdvance();
                }
                holdFromC(4 * MIB, () -> { });
            });
            return thread;
        }));
        assertThat(all.run(16 * MIB, bytes -> List.of(bytes / 2, bytes / 2), (scope, bytes) -> {
            holdFromC(bytes, () -> { });
            return bytes;
        })).hasSize(2);
        assertThat(List.of(all.stats().rollbacks(), all.stats().splits(), pool.stats().failures()))
                .containsExactly(1L, 1L, 0L);
        assertThatThrownBy(() -> all.run(scope -> {
            holdFromC(16 * MIB, () -> { });
            return 0;
        })).hasMessageContaining("limit reached");
        assertThat(pool.stats().failures()).isOne();
    }

    @Test
    void aLoanKeepsNoClassLoaderAlive() throws IOException, ReflectiveOperationException {
        long[] lent = {0};
        WeakReference<ClassLoader> loader = spillInALoaderOfItsOwn(lent);
        collectGarbageUntil(() -> loader.refersTo(null));
        assertThat(NativeClient.allocate(lent[0], MIB)).isEqualTo(-NativeClient.CLOSED);
        assertThat(NativeClient.removeHandler(lent[0])).isZero();
    }

    private static WeakReference<ClassLoader> spillInALoaderOfItsOwn(long[] lent)
            throws IOException, ReflectiveOperationException {
        URL[] jar = {Path.of(System.getProperty("core.jar")).toUri().toURL()};
        try (URLClassLoader loader = new URLClassLoader(jar, ClassLoader.getPlatformClassLoader())) {
            Class<?> type = loader.loadClass(GpuPool.class.getName());
            Object builder = type.getMethod("builder").invoke(null);
            builder.getClass().getMethod("simulated", long.class).invoke(builder, 64 * MIB);
            Object other = builder.getClass().getMethod("build").invoke(builder);
            Method lend = loader.loadClass(NativeInterop.class.getName()).getMethod("poolPointer", type);
            lent[0] = (long) lend.invoke(null, other);
            assertThat(NativeClient.addHandler(lent[0], NativeClient.allocate(lent[0], 40 * MIB))).isZero();
            assertThat(NativeClient.allocateOnANewThread(lent[0], 40 * MIB)).isPositive();
            type.getMethod("close").invoke(other);
            return new WeakReference<>(loader);
        }
    }

    @Test
    void aHandlersExceptionReachesCAsTextBesideTheReport() {
        fillAndSpill(() -> {
            throw new IllegalStateException("the disk is full \uD83D\uDCBE");
        });
        assertThat(NativeClient.allocate(pointer, 2 * MIB)).isEqualTo(NO_ROOM);
        assertThat(NativeClient.lastError()).contains("limit reached", "IllegalStateException: the disk is full");
        assertThat(NativeClient.allocateOnANewThread(pointer, 2 * MIB)).isEqualTo(NO_ROOM);
    }

    @Test
    void anExceptionThatTheCallerHasThrownOutlastsTheSpill() {
        fillAndSpill(asked::incrementAndGet);
        RuntimeException pending = new RuntimeException("pending");
        assertThatThrownBy(() -> NativeClient.throwAndAllocate(pointer, 2 * MIB, pending)).isSameAs(pending);
        assertThat(asked).hasValue(1);
    }

    @Test
    void aHandlerMayCloseThePool() {
        fillAndSpill(pool::close);
        assertThat(NativeClient.allocateOnANewThread(pointer, 2 * MIB)).isEqualTo(-NativeClient.CLOSED);
        assertThat(NativeClient.addHandler(pointer)).isEqualTo(NativeClient.CLOSED);
    }

    @Test
    void anAllocationFromCInsideAHandlerDoesNotSpillInTurn() {
        List<Long> results = new ArrayList<>();
        fillAndSpill(() -> results.add(NativeClient.allocate(pointer, 2 * MIB)));
        assertThat(pool.allocate(2 * MIB)).isPositive();
        assertThat(results).containsExactly(NO_ROOM);
    }

    @Test
    void aHandlerThatOnlyClaimsIsAsked16Times() {
        fill(2 * MIB);
        pool.addSpillHandler(needed -> asked.incrementAndGet() > 0);
        assertThat(NativeClient.allocate(pointer, 2 * MIB)).isEqualTo(NO_ROOM);
        assertThat(asked).hasValue(16);
    }

    @Test
    void javasAllocationsAskANativeHandlerInItsTurnUntilItIsRemoved() {
        pool.addSpillHandler(needed -> asked.incrementAndGet() < 0);
        assertThat(NativeClient.addHandler(pointer, fill(2 * MIB))).isZero();
        pool.addSpillHandler(needed -> asked.addAndGet(100) < 0);
        assertThat(pool.allocate(2 * MIB)).isPositive();
        assertThat(NativeClient.allocateOnANewThread(pointer, 2 * MIB)).isPositive();
        assertThat(asked).hasValue(2);
        assertThat(NativeClient.removeHandler(pointer)).isZero();
        assertThatThrownBy(() -> pool.allocate(2 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
    }

    @Test
    void smallFreesFromCCountAsProgressAndKeepLaterHandlersWaiting() {
        assertThat(NativeClient.addHandler(pointer, fill(MIB / 64))).isZero();
        pool.addSpillHandler(needed -> asked.incrementAndGet() < 0);
        assertThat(pool.allocate(6 * MIB)).isPositive();
        assertThat(asked).hasValue(0);
    }
}
