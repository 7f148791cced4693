package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.collectGarbageUntil;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.internal.observing.DebugTracker;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.logging.Level;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LeakTest {
    private final Fixtures.Log log = new Fixtures.Log(Level.WARNING);

    @AfterEach
    void stopListening() {
        log.close();
    }

    @Test
    void closeReportsWhatWasStillLiveByTag() {
        try (GpuPool pool = simulated().build()) {
            pool.allocate(MIB, AllocationTag.of("weights"));
            pool.allocate(MIB, AllocationTag.of("weights"));
            assertThat(pool.liveByTag()).containsExactly(new TagUsage("weights", 2 * MIB, 2));
        }
        assertThat(log.messages()).contains("the pool was closed with live blocks: weights 2 MiB in 2 blocks");
    }

    @Test
    void aCollectedBufferIsReportedAndStaysAllocated() throws InterruptedException {
        GpuPool pool = simulated().build();
        pool.buffer(1024, GpuStream.DEFAULT, AllocationTag.of("before close"));
        assertThat(collectGarbageUntil(() -> log.has("1 KiB (before close) was never closed"))).isTrue();
        assertThat(pool.stats().liveBytes()).isEqualTo(1024);

        DeviceBuffer[] last = {pool.buffer(1024, GpuStream.DEFAULT, AllocationTag.of("after close"))};
        pool.close();
        Reference.reachabilityFence(last);
        last[0] = null;
        assertThat(collectGarbageUntil(() -> log.has("(after close) was never closed"))).isTrue();
    }

    @Test
    void aCollectedPoolKeepsItsLiveBlocks() throws InterruptedException {
        simulated().build().allocate(8);
        assertThat(collectGarbageUntil(() -> log.has("its 1 live blocks stay allocated"))).isTrue();
    }

    @Test
    void anOpenScopeKeepsItsPoolFromBeingCollected() throws InterruptedException {
        GpuPool[] pools = {simulated().build(), simulated().build()};
        WeakReference<CaptureScope> scope = new WeakReference<>(pools[0].beginCapture(pools[0].register(0x1000)));
        WeakReference<GpuPool> held = new WeakReference<>(pools[0]);
        WeakReference<GpuPool> loose = new WeakReference<>(pools[1]);
        pools[0] = null;
        pools[1] = null;
        assertThat(collectGarbageUntil(() -> loose.refersTo(null))).isTrue();
        assertThat(held.get()).isNotNull();
        scope.get().close();
        assertThat(collectGarbageUntil(() -> held.refersTo(null))).isTrue();
    }

    @Test
    void aClosedPoolIsKeptNeitherByItsOpenScopeNorByItsHooks(@TempDir Path folder) throws InterruptedException {
        GpuPool pool = simulated().debug(true).jmxName("closed").recordTrace(folder.resolve("t.csv")).build();
        pool.beginCapture(pool.register(0x1000));
        NativeInterop.poolPointer(pool);
        pool.close();
        WeakReference<NativePool> core = new WeakReference<>(pool.core());
        pool = null;
        assertThat(collectGarbageUntil(() -> core.refersTo(null))).isTrue();
    }

    @Test
    void inDebugModeAFreeThatWaitsHoldsUpNoOtherThread() {
        DebugTracker tracker = new DebugTracker();
        tracker.allocated(256, 8, AllocationTag.NONE);
        // Another thread is given the address before the free has returned.
        tracker.free(256, () -> CompletableFuture.runAsync(() -> tracker.allocated(256, 16, AllocationTag.NONE))
                .orTimeout(1, TimeUnit.MINUTES).join());
        assertThat(tracker.origin(256)).hasMessageStartingWith("16 B");
    }

    private static long allocateHere(GpuPool pool) {
        return pool.allocate(512);
    }

    private static void freeHere(GpuPool pool, long address) {
        pool.free(address);
    }

    @Test
    void debugModeCatchesAStaleFreeAndShowsWhereTheBlockCameAndWent() {
        try (GpuPool pool = simulated().debug(true).build()) {
            long stale = allocateHere(pool);
            freeHere(pool, stale);
            assertThat(allocateHere(pool)).isNotEqualTo(stale);
            assertThatThrownBy(() -> pool.free(stale)).isInstanceOf(DoubleFreeException.class)
                    .cause().hasStackTraceContaining("freeHere").cause().hasStackTraceContaining("allocateHere");
        }
        assertThat(log.records).anySatisfy(record -> {
            assertThat(record.getMessage()).contains("was never freed");
            assertThat(record.getThrown()).hasStackTraceContaining("allocateHere");
        });
    }
}
