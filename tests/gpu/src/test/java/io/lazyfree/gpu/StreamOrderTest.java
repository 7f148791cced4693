package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuStreamDestroy;
import static jcuda.driver.JCudaDriver.cuStreamSynchronize;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import java.util.concurrent.CompletableFuture;
import jcuda.driver.CUstream;
import jcuda.driver.JCudaDriver;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.CsvSource;

/** Each pool has room for one block, so the next allocation must reuse what a slow kernel still reads. */
@EnabledIf(Gpu.AVAILABLE)
@ParameterizedClass
@CsvSource({
    "POOL, DEVICE, true", "POOL, DEVICE, false", "POOL, MANAGED, true", "POOL, PINNED_HOST, false",
    "DRIVER_POOL, DEVICE, true", "DRIVER_POOL, DEVICE, false", "EAGER, DEVICE, false",
})
class StreamOrderTest {
    private static final long SIZE = 8 * MIB;

    private final Gpu gpu = Gpu.enter();
    private final CUstream first = gpu.stream();
    private final CUstream second = gpu.stream();
    private final boolean neverBlocks;
    private final GpuPool pool;
    private final GpuStream s1;
    private final GpuStream s2;

    StreamOrderTest(AllocationStrategy strategy, MemoryKind kind, boolean registered) {
        neverBlocks = strategy == AllocationStrategy.POOL && kind == MemoryKind.DEVICE;
        pool = GpuPool.builder().strategy(strategy).memory(kind).limit(SIZE).build();
        s1 = registered ? pool.register(Gpu.handle(first)) : GpuStream.of(Gpu.handle(first));
        s2 = registered ? pool.register(Gpu.handle(second)) : GpuStream.of(Gpu.handle(second));
    }

    @AfterEach
    void noReadSawAnotherBlocksBytes() {
        pool.close();
        assertThat(gpu.wrongWords()).isZero();
    }

    private long filled(GpuStream stream, CUstream on) {
        long address = pool.allocate(SIZE, stream);
        gpu.fill(on, address, SIZE, 1);
        cuStreamSynchronize(on);
        return address;
    }

    private long readSlowly(long address, CUstream on) {
        gpu.spin(on, 40_000);
        gpu.check(on, address, SIZE, 1);
        return address;
    }

    private void overwrite(GpuStream stream, CUstream on) {
        long address = pool.allocate(SIZE, stream);
        gpu.fill(on, address, SIZE, 2);
        gpu.check(on, address, SIZE, 2);
        pool.free(address, stream);
    }

    @Test
    void aBlockFreedBehindALongKernelServesAnotherStreamBeforeAnySpill() {
        pool.addSpillHandler(bytes -> {
            throw new AssertionError("spilled");
        });
        pool.free(readSlowly(filled(s1, first), first), s1);
        overwrite(s2, second);
        assertThat(gpu.isBusy(first) || !neverBlocks).as("the host did not wait").isTrue();
    }

    @Test
    void aDeclaredReadSeesTheOldBytes() {
        long address = filled(s1, first);
        pool.useOn(address, s2);
        pool.free(readSlowly(address, second), s1);
        // A stream that the free does not name takes no event, so a full pool waits for the whole device.
        overwrite(s1, first);
    }

    @Test
    void aDeclaredStreamTakesItsEventInItsNextCall() {
        long address = filled(s1, first);
        pool.useOn(address, s2);
        pool.free(readSlowly(address, second), s1);
        pool.allocate(0, s2);
        overwrite(s1, first);
        assertThat(gpu.isBusy(second) || !neverBlocks).as("the host did not wait").isTrue();
    }

    @Test
    void aBlockOfAHotStreamServesAnotherOnlyAfterItsKernel() {
        Gpu.makeHot(pool, s1, 256);
        pool.free(readSlowly(filled(s1, first), first), s1);
        overwrite(s2, second);
    }

    @Test
    void reuseFollowsTheStreamThatTheFreeNames() {
        pool.free(readSlowly(filled(s1, first), second), s2);
        overwrite(s1, first);
    }

    @Test
    void thePerThreadHandleIsTwoStreamsOnTwoThreads() {
        CUstream own = JCudaDriver.CU_STREAM_PER_THREAD;
        assertThat(Gpu.handle(own)).isEqualTo(GpuStream.PER_THREAD.handle());
        pool.free(readSlowly(filled(GpuStream.PER_THREAD, own), own), GpuStream.PER_THREAD);
        CompletableFuture.runAsync(() -> {
            Gpu.enter();
            overwrite(GpuStream.PER_THREAD, own);
        }).join();
    }

    @Test
    void aNewStreamIsNotTakenForTheDestroyedOneWhoseHandleItMayHave() {
        pool.free(readSlowly(filled(s1, first), first), s1);
        s1.close();
        cuStreamDestroy(first);
        CUstream next = gpu.stream();
        overwrite(GpuStream.of(Gpu.handle(next)), next);
    }

    @Test
    void aBlockMayOutliveItsStream() {
        long address = readSlowly(filled(s1, first), first);
        s1.close();
        cuStreamDestroy(first);
        pool.free(address);
        overwrite(s2, second);
    }

    @Test
    void trimWaitsForTheKernel() {
        pool.free(readSlowly(filled(s1, first), first), s1);
        pool.trim();
        assertThat(gpu.isBusy(first)).isFalse();
        assertThat(pool.stats().reservedBytes()).isZero();
    }

    @Test
    void closeWaitsForTheKernel() {
        pool.free(readSlowly(filled(s1, first), first), s1);
        pool.close();
        assertThat(gpu.isBusy(first)).isFalse();
    }
}
