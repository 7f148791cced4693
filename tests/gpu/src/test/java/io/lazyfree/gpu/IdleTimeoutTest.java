package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuGraphDestroy;
import static jcuda.driver.JCudaDriver.cuGraphExecDestroy;
import static jcuda.driver.JCudaDriver.cuGraphInstantiate;
import static jcuda.driver.JCudaDriver.cuGraphLaunch;
import static jcuda.driver.JCudaDriver.cuStreamBeginCapture;
import static jcuda.driver.JCudaDriver.cuStreamCreate;
import static jcuda.driver.JCudaDriver.cuStreamEndCapture;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import jcuda.driver.CUgraph;
import jcuda.driver.CUgraphExec;
import jcuda.driver.CUstream;
import jcuda.driver.CUstreamCaptureMode;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/**
 * A long kernel that touches no memory is the last on its stream. So a page that goes too early fails a test, and
 * causes no fault that would fail all later ones.
 */
@EnabledIf(Gpu.AVAILABLE)
class IdleTimeoutTest {
    private static final long SIZE = 64 * MIB;
    private static final Duration TIMEOUT = Duration.ofMillis(40);
    private static final long KERNEL_MICROS = 200_000;

    private final Gpu gpu = Gpu.enter();

    enum Kind { DEFAULT, DEFAULT_WITH_THE_KERNEL_ON_A_BLOCKING_STREAM, REGISTERED, HOT, RAW }

    /** The stream that the pool is told of, and the one that runs the kernels. */
    private record Streams(GpuStream named, CUstream working) {}

    private Streams streams(GpuPool pool, Kind kind) {
        CUstream other = gpu.stream();
        return switch (kind) {
            case DEFAULT -> new Streams(GpuStream.DEFAULT, new CUstream());
            case DEFAULT_WITH_THE_KERNEL_ON_A_BLOCKING_STREAM -> new Streams(GpuStream.DEFAULT, blockingStream());
            case REGISTERED -> new Streams(pool.register(Gpu.handle(other)), other);
            case HOT -> {
                GpuStream stream = pool.register(Gpu.handle(other));
                Gpu.makeHot(pool, stream, 4 * MIB);
                yield new Streams(stream, other);
            }
            case RAW -> new Streams(GpuStream.of(Gpu.handle(other)), other);
        };
    }

    private static CUstream blockingStream() {
        CUstream stream = new CUstream();
        cuStreamCreate(stream, 0);
        return stream;
    }

    /** Under this limit every page is 2 MiB. */
    private static GpuPool impatientPool() {
        return GpuPool.builder().limit(1024 * MIB).idleTimeout(TIMEOUT).build();
    }

    private static long reserved(GpuPool pool) {
        return pool.stats().reservedBytes();
    }

    private static void await(String what, BooleanSupplier condition) {
        long began = System.nanoTime();
        while (!condition.getAsBoolean()) {
            if (System.nanoTime() - began > 3_000_000_000L) {
                throw new AssertionError("waited in vain for " + what);
            }
            Thread.yield();
        }
    }

    /** Frees a block under a running kernel, and calls {@code meanwhile} until pages go. */
    private void freeUnderAKernel(GpuPool pool, Streams on, Runnable meanwhile) {
        long block = pool.allocate(SIZE, on.named());
        long before = reserved(pool);
        gpu.fill(on.working(), block, SIZE, 1);
        gpu.check(on.working(), block, SIZE, 1);
        gpu.spin(on.working(), KERNEL_MICROS);
        pool.free(block, on.named());
        await("the first page", () -> {
            meanwhile.run();
            return reserved(pool) < before;
        });
        assertThat(gpu.isBusy(on.working())).as("pages went before their work had finished").isFalse();
        assertThat(gpu.wrongWords()).isZero();
    }

    @ParameterizedTest
    @EnumSource
    void aQuietStreamsPagesGoBackOnlyAfterItsKernels(Kind kind) {
        try (GpuPool pool = impatientPool()) {
            freeUnderAKernel(pool, streams(pool, kind), () -> { });
            await("all pages", () -> reserved(pool) == 0);
        }
    }

    @ParameterizedTest
    @EnumSource
    void aBusyStreamGivesBackAPastPeakOnlyAfterItsKernels(Kind kind) {
        try (GpuPool pool = impatientPool()) {
            Streams on = streams(pool, kind);
            Runnable work = () -> {
                pool.free(pool.allocate(4 * MIB, on.named()), on.named());
                // A free may queue an event, and a full queue would wait for the kernel.
                LockSupport.parkNanos(1_000_000);
            };
            freeUnderAKernel(pool, on, work);
            await("the surplus", () -> {
                work.run();
                return reserved(pool) <= SIZE / 4;
            });
            long block = pool.allocate(SIZE, on.named());
            gpu.fill(on.working(), block, SIZE, 2);
            gpu.check(on.working(), block, SIZE, 2);
            assertThat(gpu.wrongWords()).isZero();
            pool.free(block, on.named());
        }
    }

    /**
     * The stream has idle pages that the timer wants. So has a raw one, which calls later: its pages show that the
     * timeout has run out, and go in the middle of the capture.
     */
    @ParameterizedTest
    @EnumSource(names = {"DEFAULT_WITH_THE_KERNEL_ON_A_BLOCKING_STREAM", "REGISTERED", "HOT"})
    void aCaptureOutlastsTheTimeout(Kind kind) {
        try (GpuPool pool = impatientPool()) {
            Streams on = streams(pool, kind);
            GpuStream raw = streams(pool, Kind.RAW).named();
            long kept = pool.allocate(SIZE, on.named());
            long idle = pool.allocate(SIZE, on.named());
            long later = pool.allocate(SIZE, raw);
            pool.free(idle, on.named());
            long before = reserved(pool);
            CUgraph graph = capture(on.working(), () -> {
                gpu.fill(on.working(), kept, SIZE, 3);
                pool.free(later, raw);
                await("the raw stream's pages", () -> reserved(pool) <= before - SIZE);
                gpu.check(on.working(), kept, SIZE, 3);
            });
            await("the idle pages", () -> reserved(pool) <= SIZE);
            launchAndDestroy(graph, on.working());
            pool.free(kept, on.named());
        }
    }

    @Test
    void aGraphKeepsItsPagesUntilItIsGone() {
        try (GpuPool pool = impatientPool()) {
            Streams on = streams(pool, Kind.REGISTERED);
            long scratch = pool.allocate(SIZE, on.named());
            long later = pool.allocate(SIZE);
            CUgraph graph = capture(on.working(), () -> {
                gpu.fill(on.working(), scratch, SIZE, 4);
                gpu.check(on.working(), scratch, SIZE, 4);
                pool.free(scratch, on.named());
            });
            pool.free(later);
            await("the default stream's pages", () -> reserved(pool) <= SIZE);
            assertThat(reserved(pool)).isEqualTo(SIZE);
            launchAndDestroy(graph, on.working());
            await("the graph's pages", () -> reserved(pool) == 0);
        }
    }

    /** Ending a capture that was broken throws. */
    private static CUgraph capture(CUstream stream, Runnable work) {
        CUgraph graph = new CUgraph();
        cuStreamBeginCapture(stream, CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL);
        try {
            work.run();
        } finally {
            assertThat(cuStreamEndCapture(stream, graph)).isZero();
        }
        return graph;
    }

    private void launchAndDestroy(CUgraph graph, CUstream stream) {
        CUgraphExec executable = new CUgraphExec();
        cuGraphInstantiate(executable, graph, 0);
        cuGraphLaunch(executable, stream);
        assertThat(gpu.wrongWords()).isZero();
        cuGraphExecDestroy(executable);
        cuGraphDestroy(graph);
    }
}
