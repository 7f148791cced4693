package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL;
import static jcuda.driver.JCudaDriver.cuEventCreate;
import static jcuda.driver.JCudaDriver.cuEventRecord;
import static jcuda.driver.JCudaDriver.cuGraphInstantiate;
import static jcuda.driver.JCudaDriver.cuGraphLaunch;
import static jcuda.driver.JCudaDriver.cuStreamBeginCapture;
import static jcuda.driver.JCudaDriver.cuStreamCreate;
import static jcuda.driver.JCudaDriver.cuStreamEndCapture;
import static jcuda.driver.JCudaDriver.cuStreamSynchronize;
import static jcuda.driver.JCudaDriver.cuStreamWaitEvent;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.CaptureScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import jcuda.CudaException;
import jcuda.driver.CUevent;
import jcuda.driver.CUevent_flags;
import jcuda.driver.CUgraph;
import jcuda.driver.CUgraphExec;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@EnabledIf(Gpu.AVAILABLE)
class GraphTest {
    private static final long SIZE = 8 * MIB;

    private final Gpu gpu = Gpu.enter();

    private static CUgraphExec endCapture(CUstream stream) {
        CUgraph graph = new CUgraph();
        CUgraphExec executable = new CUgraphExec();
        cuStreamEndCapture(stream, graph);
        cuGraphInstantiate(executable, graph, 0);
        return executable;
    }

    @ParameterizedTest
    @EnumSource
    void aReplayedGraphDoesNotTouchLaterBlocks(AllocationStrategy strategy) {
        CUstream on = gpu.stream();
        try (GpuPool pool = GpuPool.builder().strategy(strategy).build();
                GpuStream stream = pool.register(Gpu.handle(on))) {
            pool.free(pool.allocate(SIZE));
            try (CaptureScope scope = pool.beginCapture(stream)) {
                cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
                for (GpuStream named : new GpuStream[] {stream, GpuStream.of(stream.handle())}) {
                    long temporary = pool.allocate(SIZE, named);
                    gpu.fill(on, temporary, SIZE, 1);
                    gpu.check(on, temporary, SIZE, 1);
                    pool.free(temporary, named);
                }
                CUgraphExec graph = endCapture(on);
                scope.endCapture();

                pool.trim();
                long later = pool.allocate(SIZE, stream);
                gpu.fill(on, later, SIZE, 2);
                cuGraphLaunch(graph, on);
                gpu.check(on, later, SIZE, 2);
                pool.free(later);
                gpu.spin(on, 40_000);
                cuGraphLaunch(graph, on);
            }
            pool.trim();
            assertThat(pool.stats().reservedBytes()).isZero();
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"scope", "registered", "raw"})
    void aGraphThatReusesItsMemoryIsRightAtEveryLaunch(String way) {
        CUstream on = gpu.stream();
        try (GpuPool pool = GpuPool.onDevice(0);
                GpuStream stream = way.equals("raw") ? GpuStream.of(Gpu.handle(on)) : pool.register(Gpu.handle(on));
                CaptureScope scope = way.equals("scope") ? pool.beginCapture(stream) : null) {
            long input = pool.allocate(SIZE, stream);
            gpu.fill(on, input, SIZE, 100);
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            gpu.check(on, input, SIZE, 100);
            pool.free(input, stream);
            for (int layer = 0; layer < 32; layer++) {
                // Each layer cuts the same 32 MiB in another place.
                long[] sizes = {(layer * 7 % 29 + 2) * MIB, (30 - layer * 7 % 29) * MIB};
                long[] blocks = {pool.allocate(sizes[0], stream), pool.allocate(sizes[1], stream)};
                gpu.fill(on, blocks[0], sizes[0], 2 * layer);
                gpu.fill(on, blocks[1], sizes[1], 2 * layer + 1);
                for (int i = 0; i < 2; i++) {
                    gpu.check(on, blocks[i], sizes[i], 2 * layer + i);
                    pool.free(blocks[i], stream);
                }
            }
            long output = pool.allocate(SIZE, stream);
            gpu.fill(on, output, SIZE, 101);
            CUgraphExec graph = endCapture(on);
            if (scope != null) {
                scope.endCapture();
            }
            pool.trim();
            assertThat(pool.stats().reservedBytes()).isBetween(SIZE + 32 * MIB, SIZE + 36 * MIB);

            cuGraphLaunch(graph, on);
            gpu.check(on, output, SIZE, 101);
            pool.free(output, stream);
            long later = pool.allocate(SIZE, stream);
            gpu.fill(on, later, SIZE, 102);
            cuGraphLaunch(graph, on);
            gpu.check(on, later, SIZE, 102);
            pool.free(later, stream);
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    @Test
    void aBranchOfAGraphKeepsTheBlocksThatItUses() {
        CUstream on = gpu.stream();
        CUstream beside = gpu.stream();
        GpuStream trunk = GpuStream.of(Gpu.handle(on));
        GpuStream branch = GpuStream.of(Gpu.handle(beside));
        CUevent event = new CUevent();
        cuEventCreate(event, CUevent_flags.CU_EVENT_DISABLE_TIMING);
        try (GpuPool pool = GpuPool.onDevice(0)) {
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            long shared = pool.allocate(SIZE, trunk);
            gpu.fill(on, shared, SIZE, 1);
            cuEventRecord(event, on);
            cuStreamWaitEvent(beside, event, 0);
            long own = pool.allocate(SIZE, branch);
            gpu.fill(beside, own, SIZE, 2);
            gpu.spin(beside, 20_000);
            gpu.check(beside, shared, SIZE, 1);
            gpu.check(beside, own, SIZE, 2);
            pool.useOn(shared, branch);
            pool.free(shared, trunk);
            pool.free(own, branch);
            // The trunk writes this while the branch spins.
            long next = pool.allocate(SIZE, trunk);
            gpu.fill(on, next, SIZE, 3);
            pool.free(next, trunk);
            assertThat(pool.allocate(SIZE, branch)).isEqualTo(own);
            pool.free(own, branch);
            cuEventRecord(event, beside);
            cuStreamWaitEvent(on, event, 0);
            cuGraphLaunch(endCapture(on), on);
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    @Test
    void aSpillableThatWasAcquiredInACaptureStaysWhereTheGraphWrites(@TempDir Path directory) {
        CUstream on = gpu.stream();
        try (GpuPool pool = GpuPool.builder().limit(3 * SIZE).build();
                GpuStream stream = pool.register(Gpu.handle(on));
                SpillStore store = SpillStore.create(pool, 0, directory);
                Spillable table = store.add(pool.buffer(SIZE, stream));
                CaptureScope scope = pool.beginCapture(stream)) {
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            try (DeviceBuffer view = table.acquire(stream)) {
                gpu.fill(on, view.address(), SIZE, 1);
            }
            CUgraphExec graph = endCapture(on);
            scope.endCapture();

            store.add(pool.buffer(SIZE, stream));
            pool.buffer(2 * SIZE, stream).close();
            assertThat(store.diskBytes()).isEqualTo(SIZE);
            cuGraphLaunch(graph, on);
            try (DeviceBuffer view = table.acquire(stream)) {
                gpu.check(on, view.address(), SIZE, 1);
            }
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    @Test
    void aBlockThatOutlivesItsScopeStillWaitsForTheLastLaunch() {
        CUstream on = gpu.stream();
        try (GpuPool pool = GpuPool.onDevice(0); GpuStream stream = pool.register(Gpu.handle(on))) {
            long result;
            try (CaptureScope scope = pool.beginCapture(stream)) {
                cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
                result = pool.allocate(SIZE, stream);
                gpu.fill(on, result, SIZE, 1);
                gpu.spin(on, 40_000);
                gpu.check(on, result, SIZE, 1);
                CUgraphExec graph = endCapture(on);
                scope.endCapture();
                cuGraphLaunch(graph, gpu.stream());
            }
            pool.free(result);
            long next = pool.allocate(SIZE, stream);
            gpu.spin(on, 20_000);
            gpu.fill(on, next, SIZE, 2);
            pool.free(next);
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    @Test
    void aFailedCaptureKeepsItsMemoryUntilTheScopeCloses() {
        CUstream on = gpu.stream();
        try (GpuPool pool = GpuPool.onDevice(0); GpuStream stream = pool.register(Gpu.handle(on))) {
            try (CaptureScope scope = pool.beginCapture(stream)) {
                cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
                long seen = pool.allocate(SIZE, stream);
                assertThatThrownBy(() -> cuStreamSynchronize(on)).isInstanceOf(CudaException.class);
                pool.free(seen);
                assertThatThrownBy(() -> endCapture(on)).isInstanceOf(CudaException.class);
                scope.endCapture();
                assertThat(pool.trim()).isZero();
            }
            assertThat(pool.trim()).isEqualTo(SIZE);
        }
    }

    /** Each of these calls would break a capture, if it slipped in just as the scope opened. */
    private static void freeFillAndCopy(GpuPool pool, GpuStream raw) {
        for (GpuStream stream : new GpuStream[] {raw, GpuStream.DEFAULT}) {
            try (DeviceBuffer buffer = pool.buffer(4096, stream)) {
                pool.fill(buffer.address(), (byte) 1);
                buffer.copyTo(new byte[8]);
            } catch (IllegalStateException refused) {
                assertThat(refused).hasMessageContaining("captur");
            }
        }
    }

    @Test
    void capturesThatOpenAtAnyMomentSurviveAnotherThreadsFreesFillsAndCopies() {
        CUstream on = new CUstream();
        cuStreamCreate(on, 0);
        GpuStream raw = GpuStream.of(Gpu.handle(gpu.stream()));
        AtomicBoolean done = new AtomicBoolean();
        try (GpuPool pool = GpuPool.onDevice(0); GpuStream stream = pool.register(Gpu.handle(on))) {
            CompletableFuture<Void> other = CompletableFuture.runAsync(() -> {
                while (!done.get()) {
                    freeFillAndCopy(pool, raw);
                }
            });
            try {
                for (int round = 0; round < 500; round++) {
                    try (CaptureScope scope = pool.beginCapture(stream)) {
                        cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
                        gpu.spin(on, 1);
                        endCapture(on);
                        scope.endCapture();
                    }
                    LockSupport.parkNanos(round % 50 * 2000L);
                }
            } finally {
                done.set(true);
            }
            other.join();
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1})
    void aGlobalCaptureSurvivesGrowthOnAnotherThread(int streamFlags) {
        CUstream on = new CUstream();
        cuStreamCreate(on, streamFlags);
        GpuStream other = GpuStream.of(Gpu.handle(gpu.stream()));
        try (GpuPool pool = GpuPool.onDevice(0)) {
            pool.free(pool.allocate(SIZE));
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            gpu.spin(on, 1);
            CompletableFuture.runAsync(() -> {
                for (long size = SIZE; size <= 64 * SIZE; size *= 2) {
                    pool.free(pool.allocate(size, other), other);
                    pool.free(pool.allocate(size));
                }
            }).join();
            cuGraphLaunch(endCapture(on), on);
            assertThat(pool.stats().reservedBytes()).isGreaterThanOrEqualTo(64 * SIZE);
        }
    }
}
