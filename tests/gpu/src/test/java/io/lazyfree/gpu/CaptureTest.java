package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL;
import static jcuda.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
import static jcuda.driver.JCudaDriver.cuGraphDestroy;
import static jcuda.driver.JCudaDriver.cuGraphExecDestroy;
import static jcuda.driver.JCudaDriver.cuGraphInstantiate;
import static jcuda.driver.JCudaDriver.cuGraphLaunch;
import static jcuda.driver.JCudaDriver.cuStreamBeginCapture;
import static jcuda.driver.JCudaDriver.cuStreamDestroy;
import static jcuda.driver.JCudaDriver.cuStreamEndCapture;
import static jcuda.driver.JCudaDriver.cuStreamQuery;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import jcuda.CudaException;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUgraph;
import jcuda.driver.CUgraphExec;
import jcuda.driver.CUstream;
import jcuda.driver.JCudaDriver;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Captures that nobody tells the pool of. */
@EnabledIf(Gpu.AVAILABLE)
@Timeout(value = 30, threadMode = Timeout.ThreadMode.SAME_THREAD)
class CaptureTest {
    private static final long SIZE = 8 * MIB;

    private final Gpu gpu = Gpu.enter();
    private final CUstream on = gpu.stream();

    /** The executable outlasts its graph. */
    private CUgraphExec endCapture() {
        CUgraph graph = new CUgraph();
        CUgraphExec executable = new CUgraphExec();
        cuStreamEndCapture(on, graph);
        cuGraphInstantiate(executable, graph, 0);
        cuGraphDestroy(graph);
        return executable;
    }

    private GpuStream named(GpuPool pool, boolean registered) {
        return registered ? pool.register(Gpu.handle(on)) : GpuStream.of(Gpu.handle(on));
    }

    /** The driver tells of a graph's end on a thread of its own. */
    private static void trimUntilEmpty(GpuPool pool) throws InterruptedException {
        for (pool.trim(); pool.stats().reservedBytes() > 0; pool.trim()) {
            Thread.sleep(1);
        }
    }

    @ParameterizedTest
    @CsvSource({
        "POOL, true, true", "POOL, true, false", "POOL, false, true", "POOL, false, false",
        "DRIVER_POOL, true, false", "DRIVER_POOL, false, true", "EAGER, true, false", "EAGER, false, true",
    })
    void scratchStaysOutOfUseUntilTheGraphIsGone(AllocationStrategy strategy, boolean registered, boolean warm)
            throws InterruptedException {
        try (GpuPool pool = GpuPool.builder().strategy(strategy).build(); GpuStream stream = named(pool, registered)) {
            for (int i = 0; warm && i < 3; i++) {
                pool.free(pool.allocate(SIZE, stream), stream);
            }
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            long address = pool.allocate(SIZE, stream);
            gpu.fill(on, address, SIZE, 1);
            pool.free(address, stream);
            try (DeviceBuffer grown = pool.buffer(4 * SIZE, stream)) {
                gpu.fill(on, grown.address(), 4 * SIZE, 1);
                gpu.spin(on, 20_000);
                gpu.check(on, grown.address(), 4 * SIZE, 1);
            }
            CUgraphExec graph = endCapture();

            pool.trim();
            List<Long> later = new ArrayList<>();
            for (int i = 0; i < 5; i++) {
                later.add(pool.allocate(SIZE, stream));
                gpu.fill(on, later.get(i), SIZE, 2);
            }
            cuGraphLaunch(graph, on);
            later.forEach(block -> gpu.check(on, block, SIZE, 2));
            later.forEach(block -> pool.free(block, stream));
            assertThat(gpu.wrongWords()).isZero();

            // A launch keeps the memory too, or it would fault here.
            cuGraphLaunch(graph, gpu.stream());
            cuGraphExecDestroy(graph);
            trimUntilEmpty(pool);
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void anOlderBlockThatIsFreedInTheCaptureKeepsItsBytes(boolean registered) {
        try (GpuPool pool = GpuPool.onDevice(0); GpuStream stream = named(pool, registered)) {
            long input = pool.allocate(SIZE, stream);
            gpu.fill(on, input, SIZE, 1);
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            gpu.check(on, input, SIZE, 1);
            pool.free(input, stream);
            CUgraphExec graph = endCapture();
            gpu.fill(on, pool.allocate(SIZE, stream), SIZE, 2);
            cuGraphLaunch(graph, on);
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    /** Frees blocks in every way, behind work on a stream that is then destroyed, and gives their memory back. */
    private void freeAndTrim(GpuPool pool) {
        CUstream other = gpu.stream();
        GpuStream raw = GpuStream.of(Gpu.handle(other));
        pool.free(pool.allocate(SIZE));
        pool.free(pool.allocate(SIZE, raw), raw);
        long unnamed = pool.allocate(SIZE, raw);
        gpu.fill(other, unnamed, SIZE, 1);
        gpu.spin(other, 20_000);
        gpu.check(other, unnamed, SIZE, 1);
        cuStreamDestroy(other);
        pool.free(unnamed);
        pool.trim();
        assertThat(pool.stats().reservedBytes()).isZero();
    }

    @ParameterizedTest
    @CsvSource({"POOL, DEVICE", "POOL, PINNED_HOST", "POOL, MANAGED", "DRIVER_POOL, DEVICE", "EAGER, DEVICE"})
    void anotherLibrarysCaptureSurvivesFreesTrimsAndAClose(AllocationStrategy strategy, MemoryKind memory) {
        for (int mode : new int[] {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL}) {
            cuStreamBeginCapture(on, mode);
            gpu.spin(on, 1);
            try (GpuPool pool = GpuPool.builder().strategy(strategy).memory(memory).build()) {
                freeAndTrim(pool);
                CompletableFuture.runAsync(() -> {
                    Gpu.enter();
                    freeAndTrim(pool);
                }).join();
            }
            cuGraphLaunch(endCapture(), on);
            assertThat(gpu.wrongWords()).isZero();
        }
    }

    /** The wait for the device can then take no memory there. */
    @Test
    void aTrimOnAFullDeviceWaitsForAllWorkAndBreaksNoCapture() {
        CUstream other = gpu.stream();
        List<CUdeviceptr> filling = new ArrayList<>();
        try (GpuPool pool = GpuPool.onDevice(0)) {
            long block = pool.allocate(SIZE, GpuStream.of(Gpu.handle(other)));
            gpu.spin(other, 1);
            for (long bytes = 1L << 36; bytes > 0; bytes /= 2) {
                fill(filling, bytes);
            }
            gpu.spin(other, 200_000);
            pool.free(block);
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            assertThat(pool.trim()).isPositive();
            cuGraphExecDestroy(endCapture());
            assertThat(cuStreamQuery(other)).isZero();
        } finally {
            filling.forEach(JCudaDriver::cuMemFree);
        }
    }

    private static void fill(List<CUdeviceptr> filling, long bytes) {
        try {
            while (true) {
                CUdeviceptr block = new CUdeviceptr();
                JCudaDriver.cuMemAlloc(block, bytes);
                filling.add(block);
            }
        } catch (CudaException e) {
            assertThat(e).hasMessageContaining("OUT_OF_MEMORY");
        }
    }

    /** Runs the work while another thread takes the pool's idle memory for a stream of its own, and trims. */
    private void besideATaker(GpuPool pool, Runnable work) {
        GpuStream other = GpuStream.of(Gpu.handle(gpu.stream()));
        AtomicBoolean done = new AtomicBoolean();
        CompletableFuture<Void> taker = CompletableFuture.runAsync(() -> {
            do {
                pool.free(pool.allocate(SIZE, other), other);
                pool.trim();
            } while (!done.get());
        }, task -> new Thread(task).start());
        try {
            work.run();
        } finally {
            done.set(true);
        }
        taker.join();
    }

    /** Ending a capture that was broken throws. */
    private void captureAKernel() {
        cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
        gpu.spin(on, 1);
        cuGraphExecDestroy(endCapture());
    }

    @Test
    void capturesThatBeginAtAnyMomentSurviveAnotherStreamTakingTheirMemory() {
        try (GpuPool pool = GpuPool.builder().frugal(true).build(); GpuStream stream = named(pool, true)) {
            besideATaker(pool, () -> {
                for (int round = 0; round < 3000; round++) {
                    pool.free(pool.allocate(SIZE, stream));
                    LockSupport.parkNanos(round % 2 * 1000L);
                    captureAKernel();
                }
            });
        }
    }

    /** The stream has skipped its events, and is declared for blocks that another thread frees. */
    @ParameterizedTest
    @CsvSource({"DEVICE, false", "DEVICE, true", "PINNED_HOST, false"})
    void aThreadThatNeverCallsThePoolCapturesOnAHotStreamWhileAnotherTakesItsMemory(MemoryKind memory, boolean full)
            throws InterruptedException {
        GpuPoolBuilder builder = GpuPool.builder().memory(memory).frugal(true);
        try (GpuPool pool = (full ? builder.limit(SIZE + 2 * MIB) : builder).build();
                GpuStream stream = named(pool, true);
                // A block that is freed in such a capture is kept for good, and would pin the first pool's pages.
                GpuPool second = GpuPool.builder().memory(memory).build();
                GpuStream onSecond = named(second, true)) {
            for (int round = 0; round < 100; round++) {
                long[] declared = LongStream.generate(() -> second.allocate(256)).limit(50).toArray();
                Arrays.stream(declared).forEach(block -> second.useOn(block, onSecond));
                Gpu.makeHot(pool, stream, memory == MemoryKind.DEVICE ? SIZE : 256);
                long block = pool.allocate(SIZE, stream);
                gpu.fill(on, block, SIZE, round);
                gpu.spin(on, 200);
                gpu.check(on, block, SIZE, round);
                pool.free(block, stream);
                CompletableFuture<Void> captures = CompletableFuture.runAsync(() -> {
                    Gpu.enter();
                    IntStream.range(0, 50).forEach(number -> captureAKernel());
                });
                besideATaker(pool, () -> {
                    for (long small : declared) {
                        second.free(small);
                        second.trim();
                    }
                    captures.join();
                });
            }
            assertThat(gpu.wrongWords()).isZero();
            trimUntilEmpty(pool);
        }
    }
}
