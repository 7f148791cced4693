package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.internal.jni.NativePool;
import io.lazyfree.internal.observe.DebugTracker;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.logging.Level;
import java.util.logging.LogRecord;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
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
        try (GpuPool pool = simulated().name("leaky").build()) {
            pool.allocate(MIB, AllocationTag.of("weights"));
            pool.allocate(MIB, AllocationTag.of("weights"));
            assertThat(pool.liveByTag()).containsExactly(new TagUsage("weights", 2 * MIB, 2));
        }
        assertThat(log.messages()).contains("leaky: the pool was closed with live blocks: weights 2 MiB in 2 blocks");
    }

    @Test
    void aCollectedBufferIsReportedAndStaysAllocated() {
        GpuPool pool = simulated().build();
        pool.buffer(1024, GpuStream.DEFAULT, AllocationTag.of("before close"));
        collectGarbageUntil(() -> log.has("1 KiB (before close) was never closed"));
        assertThat(pool.stats().liveBytes()).isEqualTo(1024);

        DeviceBuffer[] last = {pool.buffer(1024, GpuStream.DEFAULT, AllocationTag.of("after close"))};
        pool.close();
        Reference.reachabilityFence(last);
        last[0] = null;
        collectGarbageUntil(() -> log.has("(after close) was never closed"));
    }

    @Test
    void aBufferIsWatchedEvenIfItsSpillHandlerMadeManyOthers() {
        try (GpuPool pool = simulated().build()) {
            pool.buffer(8).close();
            long spilled = pool.allocate(MIB);
            pool.addSpillHandler(needed -> {
                for (int i = 0; i < 100; i++) {
                    pool.buffer(8).close();
                }
                pool.free(spilled);
                return true;
            });
            pool.injectOutOfMemory(1);
            pool.buffer(1024, GpuStream.DEFAULT, AllocationTag.of("spilled for"));
            collectGarbageUntil(() -> log.has("1 KiB (spilled for) was never closed"));
            assertThat(pool.stats().liveBytes()).isEqualTo(1024);
        }
    }

    @Test
    void aCollectedPoolKeepsItsLiveBlocks() {
        simulated().build().allocate(8);
        collectGarbageUntil(() -> log.has("its 1 live blocks stay allocated"));
    }

    @Test
    void anOpenScopeKeepsItsPoolFromBeingCollected() {
        GpuPool[] pools = {simulated().build(), simulated().build()};
        WeakReference<CaptureScope> scope = new WeakReference<>(pools[0].beginCapture(pools[0].register(0x1000)));
        WeakReference<GpuPool> held = new WeakReference<>(pools[0]);
        WeakReference<GpuPool> loose = new WeakReference<>(pools[1]);
        pools[0] = null;
        pools[1] = null;
        collectGarbageUntil(() -> loose.refersTo(null));
        assertThat(held.get()).isNotNull();
        scope.get().close();
        collectGarbageUntil(() -> held.refersTo(null));
    }

    @Test
    void aClosedPoolIsKeptNeitherByItsOpenScopeNorByItsHooks(@TempDir Path folder) {
        GpuPool pool = simulated().debug(true).jmxName("closed").recordTrace(folder.resolve("t.csv")).build();
        pool.beginCapture(pool.register(0x1000));
        NativeInterop.poolPointer(pool);
        pool.close();
        WeakReference<NativePool> core = new WeakReference<>(pool.buffers.core());
        pool = null;
        collectGarbageUntil(() -> core.refersTo(null));
    }

    @Test
    void aFreeThatReturnsLateDoesNotHideTheNextBlockAtItsAddress() {
        DebugTracker tracker = new DebugTracker("pool", () -> 0);
        tracker.allocated(256, 8, "untagged");
        long first = tracker.allocationAt(256);
        tracker.allocated(256, 16, "untagged");
        tracker.freed(256, first);
        assertThat(tracker.firstFree(256)).isNull();
        assertThat(tracker.origin(256)).hasMessageStartingWith("16 B");
    }

    @Test
    void debugModeForgetsOldFreesAndNoLiveBlock() {
        DebugTracker tracker = new DebugTracker("pool", () -> 1);
        for (long address = 1; address < 20_000; address++) {
            tracker.allocated(address, 8, "untagged");
            tracker.freed(address, tracker.allocationAt(address));
            tracker.allocated(1, 8, "untagged");
        }
        assertThat(LongStream.range(1, 20_000).filter(address -> tracker.origin(address) != null)).hasSize(1 + 8192)
                .contains(1L, 19_999L);
    }

    @Test
    void debugModeMakesNoGarbageOnceAJobRepeatsItself() {
        try (GpuPool pool = simulated().debug(true).build()) {
            long before = 0;
            for (int pair = -5000; pair < 10_000; pair++) {
                before = pair == 0 ? Heap.allocatedBytes() : before;
                pool.free(pool.allocate(256));
            }
            assertThat((Heap.allocatedBytes() - before) / 10_000).isLessThan(16);
        }
    }

    @Test
    void eachBlockKeepsTheStackOfItsOwnCallThoughStacksAreShared() {
        try (GpuPool pool = simulated().name("sharing").debug(true).build()) {
            for (int size = 1; size <= 2; size++) {
                allocateHere(pool);
                pool.allocate(size);
                pool.allocate(size + 2);
            }
        }
        // The log also gets the reports of whatever earlier tests have left to the garbage collector.
        assertThat(log.records.stream().filter(record -> record.getMessage().startsWith("sharing: "))
                .map(LogRecord::getThrown).filter(Objects::nonNull)
                .collect(Collectors.groupingBy(site -> List.of(site.getStackTrace()), Collectors.counting())).values())
                .containsExactly(2L, 2L, 2L);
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
