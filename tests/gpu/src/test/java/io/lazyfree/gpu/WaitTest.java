package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.util.concurrent.CompletableFuture;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;

/** While one thread waits for a long kernel, other streams and other pools go on. */
@EnabledIf(Gpu.AVAILABLE)
class WaitTest {
    private static final long KERNEL_MICROS = 600_000;

    private final Gpu gpu = Gpu.enter();
    private final GpuPool pool = GpuPool.onDevice(0);
    private final GpuPool neighbour = GpuPool.onDevice(0);
    private final CUstream slow = gpu.stream();
    private final GpuStream registered = pool.register(Gpu.handle(gpu.stream()));
    private final GpuStream raw = GpuStream.of(Gpu.handle(gpu.stream()));

    @AfterEach
    void close() {
        pool.close();
        neighbour.close();
    }

    private CompletableFuture<Void> warmCallsGoOnDuring(Runnable waiting) throws InterruptedException {
        long kept = pool.allocate(4096, registered);
        CompletableFuture<Void> waiter = CompletableFuture.runAsync(waiting, task -> new Thread(task).start());
        // Long enough for the other thread to reach its wait. If it has not, the test only proves less.
        Thread.sleep(50);
        pool.free(pool.allocate(4096, registered));
        pool.free(kept);
        pool.stats();
        assertThat(gpu.isBusy(slow)).as("a warm call did not wait").isTrue();
        return waiter;
    }

    private void othersGoOnDuring(Runnable waiting) throws InterruptedException {
        CompletableFuture<Void> waiter = warmCallsGoOnDuring(waiting);
        pool.free(pool.allocate(64 * MIB, raw), raw);
        assertThat(gpu.isBusy(slow)).as("growth did not wait").isTrue();
        try (DeviceBuffer buffer = neighbour.buffer(4096)) {
            buffer.copyFrom(new byte[4096]);
        }
        neighbour.trim();
        assertThat(gpu.isBusy(slow)).as("another pool did not wait").isTrue();
        waiter.join();
    }

    private GpuStream withABlockFreedBehindTheKernel() {
        GpuStream stream = pool.register(Gpu.handle(slow));
        long block = pool.allocate(8 * MIB, stream);
        gpu.spin(slow, KERNEL_MICROS);
        pool.free(block);
        return stream;
    }

    @Test
    void aTrim() throws InterruptedException {
        withABlockFreedBehindTheKernel();
        othersGoOnDuring(pool::trim);
    }

    @Test
    void aTrimDoesNotWaitForAKernelThatCameAfterTheFree() {
        GpuStream stream = pool.register(Gpu.handle(slow));
        pool.free(pool.allocate(8 * MIB, stream));
        gpu.spin(slow, KERNEL_MICROS);
        pool.trim();
        assertThat(gpu.isBusy(slow)).as("the trim did not wait").isTrue();
        assertThat(pool.stats().reservedBytes()).isZero();
    }

    @Test
    void closingARegisteredStream() throws InterruptedException {
        othersGoOnDuring(withABlockFreedBehindTheKernel()::close);
    }

    /** This waits for the whole device, during which the driver holds up growth, copies and events. */
    @Test
    void aCopyOnARawStream() throws InterruptedException {
        Gpu.makeHot(pool, registered, 4096);
        try (DeviceBuffer buffer = pool.buffer(4096, GpuStream.of(Gpu.handle(slow)))) {
            gpu.spin(slow, KERNEL_MICROS);
            warmCallsGoOnDuring(() -> buffer.copyTo(new byte[4096])).join();
        }
    }
}
