package io.lazyfree.onnxruntime.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.TagUsage;
import io.lazyfree.internal.adapters.AdapterPools;
import java.util.HashSet;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What ONNX Runtime's CUDA provider does with an allocator, on the stand-in driver. */
class SessionTest {
    private static final long MIB = 1 << 20;
    private static final long LIMIT = 64 * MIB;
    private static final long MOST = 40 * MIB;
    private static final long SESSION = 1;

    private static long nextStream = 0x1000;

    private final GpuPool pool = GpuPool.builder().limit(LIMIT).build();
    private final long stream = nextStream++;
    private final long other = nextStream++;
    private long allocator;

    @BeforeEach
    void install() {
        OnnxAdapter.install(StandIn.api(), 1, AdapterPools.ofRealGpus("ONNX Runtime", pool));
        allocator = StandIn.allocator(StandIn.api(), 1, 0);
    }

    @AfterEach
    void everythingGoesBackToTheDriver() {
        StandIn.release(SESSION, () -> StandIn.destroy(stream));
        StandIn.destroy(other);
        pool.trim();
        assertThat(pool.stats().reservedBytes()).isZero();
        assertThat(pool.stats().invalidFrees() + pool.stats().doubleFrees()).isZero();
        pool.close();
    }

    private long allocate(long bytes, long on) {
        return StandIn.allocate(allocator, bytes, on);
    }

    private void free(long block) {
        StandIn.free(allocator, block);
    }

    /** Allocates a block, frees it while a kernel on {@link #stream} uses it, and returns the address that it had. */
    private long scratch(long bytes, long on) {
        long block = allocate(bytes, on);
        StandIn.launch(stream);
        free(block);
        return block;
    }

    private static void run(Runnable work) {
        StandIn.run(SESSION, false, work);
    }

    @Test
    void aRunReusesItsMemoryWithNoWait() {
        int waits = StandIn.waitsForTheDevice();
        run(() -> assertThat(scratch(MOST, stream)).isEqualTo(scratch(MOST, stream)));
        assertThat(StandIn.isBusy(stream)).isTrue();
        assertThat(StandIn.waitsForTheDevice()).isEqualTo(waits);
    }

    @Test
    void anotherSessionGetsTheMemoryBehindTheWorkOnItAndWithoutAWaitForTheDevice() {
        run(() -> scratch(MOST, stream));
        int waits = StandIn.waitsForTheDevice();
        run(() -> free(allocate(MOST, other)));
        assertThat(StandIn.isBusy(stream)).isFalse();
        assertThat(StandIn.waitsForTheDevice()).isEqualTo(waits);
    }

    @Test
    void scratchWithoutAStreamFollowsTheRunsStream() {
        for (long none : new long[] {0, StandIn.PLACEHOLDER}) {
            run(() -> {
                free(allocate(MIB, stream));
                scratch(MOST, none);
                assertThat(StandIn.isBusy(stream)).isTrue();
                free(allocate(MOST, none));
                assertThat(StandIn.isBusy(stream)).isFalse();
            });
        }
    }

    @Test
    void whatIsFreedBeforeAStreamIsNamedFollowsThatStream() {
        run(() -> {
            scratch(MOST, 0);
            assertThat(pool.stats().liveBytes()).isEqualTo(MOST);
            free(allocate(MIB, stream));
        });
        assertThat(pool.stats().liveBytes()).isZero();
        free(allocate(MOST, 0));
        assertThat(StandIn.isBusy(stream)).isFalse();
    }

    @Test
    void aTensorThatASecondStreamReadsFollowsBoth() {
        run(() -> {
            long tensor = allocate(MOST, stream);
            free(allocate(MIB, other));
            StandIn.launch(other);
            free(tensor);
            free(allocate(MOST, stream));
            assertThat(StandIn.isBusy(other)).isFalse();
        });
    }

    @Test
    void anOutputMayOutliveItsSessionAndItsStream() {
        long gone = nextStream++;
        long[] output = {0};
        run(() -> output[0] = allocate(MOST, gone));
        StandIn.release(2, () -> StandIn.destroy(gone));
        free(output[0]);
        run(() -> scratch(MOST, stream));
    }

    @Test
    void releasingASessionWaitsOnceForAllItsWeightsAndCaches() {
        long gone = nextStream++;
        long[] blocks = IntStream.range(0, 20).mapToLong(weight -> allocate(MIB, 0)).toArray();
        long[] cache = {0};
        run(() -> cache[0] = allocate(MIB, gone));
        assertThat(pool.liveByTag()).singleElement().extracting(TagUsage::toString).asString().contains("ONNX Runtime");
        int waits = StandIn.waitsForTheDevice();
        StandIn.release(2, () -> {
            StandIn.destroy(gone);
            free(cache[0]);
            for (long block : blocks) {
                free(block);
            }
        });
        assertThat(StandIn.waitsForTheDevice()).isEqualTo(waits + 1);
        assertThat(pool.stats().liveBytes()).isZero();
    }

    @Test
    void outsideARunABlockWithoutAStreamIsFreedAfterAllWork() {
        scratch(MIB, 0);
        assertThat(StandIn.isBusy(stream)).isFalse();
    }

    @Test
    void aGraphKeepsItsScratchOfBothKinds() {
        Set<Long> ofGraph = new HashSet<>();
        run(() -> {
            scratch(MIB, stream);
            StandIn.beginCapture(stream);
            ofGraph.add(scratch(4 * MIB, stream));
            ofGraph.add(scratch(4 * MIB, 0));
            assertThat(StandIn.endCapture()).isTrue();
        });
        pool.trim();
        run(() -> assertThat(ofGraph).doesNotContain(scratch(4 * MIB, stream), scratch(4 * MIB, 0)));
        StandIn.destroyGraph();
    }

    @Test
    void theFirstRunOfEachGraphKeepsWhatItFreesIfItNamesNoStream() {
        for (int round = 0; round < 3; round++) {
            run(() -> scratch(MIB, 0));
            StandIn.run(SESSION, true, () -> scratch(2 * MIB, 0));
            assertThat(pool.stats().liveBytes()).isEqualTo(3 * MIB);
        }
    }

    @Test
    void runningOutThrowsTheReportAfterTheSpillHandlersAndTheSessionGoesOn() {
        DeviceBuffer spare = pool.buffer(MOST);
        assertThatIllegalStateException().isThrownBy(() -> run(() -> scratch(MOST, stream)))
                .withMessageContaining("out of GPU memory").withMessageContaining("limit");
        pool.addSpillHandler(bytes -> {
            spare.close();
            return true;
        });
        run(() -> scratch(MOST, stream));
        assertThat(pool.stats().failures()).isOne();
    }

    @Test
    void nothingIsNull() {
        assertThat(allocate(0, stream)).isZero();
        free(0);
    }

    @Test
    void concurrentRunsNeverShareALiveBlock() {
        Set<Long> live = new HashSet<>();
        long first = nextStream;
        nextStream += 4;
        IntStream.range(0, 4).parallel().forEach(thread -> IntStream.range(0, 200).forEach(round -> run(() -> {
            long block = allocate((1 + round % 5) * MIB, round % 3 == 0 ? 0 : first + thread);
            free(allocate(256, first + thread));
            synchronized (live) {
                assertThat(live.add(block)).isTrue();
            }
            StandIn.launch(first + thread);
            synchronized (live) {
                live.remove(block);
            }
            free(block);
        })));
    }
}
