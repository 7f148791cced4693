package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuCtxGetCurrent;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.Gpus;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import jcuda.CudaException;
import jcuda.driver.CUcontext;
import jcuda.jcublas.JCublas2;
import jcuda.jcublas.cublasHandle;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Threads, contexts, faults and the end of the process. */
@EnabledIf(Gpu.AVAILABLE)
class ContextTest {
    private static long currentContext() {
        CUcontext context = new CUcontext();
        cuCtxGetCurrent(context);
        return Gpu.handle(context);
    }

    private static void roundTrip(GpuPool pool, long size) {
        try (DeviceBuffer buffer = pool.buffer(size)) {
            byte[] back = new byte[3];
            buffer.copyFrom(new byte[] {1, 2, 3});
            buffer.copyTo(back);
            assertThat(back).containsExactly(1, 2, 3);
        }
    }

    @Test
    void aThreadThatNeverTouchedCudaIsLeftWithoutAContext() {
        Gpu.enter();
        try (GpuPool pool = GpuPool.onDevice(0)) {
            roundTrip(pool, 4096);
            assertThat(CompletableFuture.supplyAsync(() -> {
                roundTrip(pool, 4096);
                roundTrip(pool, 64 * MIB);
                pool.free(pool.allocate(MIB, GpuStream.PER_THREAD), GpuStream.PER_THREAD);
                pool.trim();
                return currentContext();
            }, task -> new Thread(task).start()).join()).isZero();
        }
    }

    @Test
    void aPoolOnASecondGpuLeavesTheThreadOnTheFirst() {
        assumeTrue(Gpus.list().size() > 1, "needs two GPUs");
        Gpu.enter();
        long before = currentContext();
        try (GpuPool pool = GpuPool.onDevice(1)) {
            roundTrip(pool, 64 * MIB);
        }
        assertThat(currentContext()).isEqualTo(before);
    }

    @ParameterizedTest
    @ValueSource(longs = {0, 256 << 20})
    void cuBlasStartsAfterTheDeviceWasFilledAndFreed(long headroom) {
        Gpu.enter();
        JCublas2.setExceptionsEnabled(true);
        try (GpuPool pool = GpuPool.builder().headroom(headroom).build()) {
            List<Long> blocks = new ArrayList<>();
            for (long size : new long[] {1024 * MIB, 2 * MIB}) {
                assertThatThrownBy(() -> {
                    while (true) {
                        blocks.add(pool.allocate(size));
                    }
                }).isInstanceOf(GpuOutOfMemoryException.class);
            }
            blocks.forEach(pool::free);
            cublasHandle handle = new cublasHandle();
            int status = headroom > 0
                    ? JCublas2.cublasCreate(handle) : pool.trimAndRetry(() -> JCublas2.cublasCreate(handle));
            assertThat(status).isZero();
            JCublas2.cublasDestroy(handle);
        }
    }

    private static void assertSucceeds(Process process) throws IOException, InterruptedException {
        String output = new String(process.getInputStream().readAllBytes());
        assertThat(process.waitFor()).as(output).isZero();
    }

    @Test
    void afterAKernelFaultGrowthIsFatalWhileFreeAndCloseReturn() throws Exception {
        assertSucceeds(Gpu.spawn(Fault.class));
    }

    @Test
    void exitingWithALivePoolIsCleanAHundredTimes() throws Exception {
        for (int round = 0; round < 10; round++) {
            List<Process> processes = new ArrayList<>();
            while (processes.size() < 10) {
                processes.add(Gpu.spawn(Exit.class));
            }
            for (Process process : processes) {
                assertSucceeds(process);
            }
        }
    }

    static final class Fault {
        public static void main(String[] args) {
            Gpu gpu = Gpu.enter();
            GpuStream raw = GpuStream.of(Gpu.handle(gpu.stream()));
            try (GpuPool pool = GpuPool.onDevice(0)) {
                pool.addSpillHandler(bytes -> {
                    throw new AssertionError("spilled");
                });
                long plain = pool.allocate(MIB);
                long onRawStream = pool.allocate(MIB, raw);
                gpu.fill(null, 256, MIB, 0);
                assertThatThrownBy(gpu::wrongWords).isInstanceOf(CudaException.class);
                GpuDriverException e = catchThrowableOfType(GpuDriverException.class, () -> pool.allocate(64 * MIB));
                assertThat(e.isFatal()).as(e.getMessage()).isTrue();
                pool.free(plain);
                pool.free(onRawStream, raw);
            }
        }
    }

    static final class Exit {
        public static void main(String[] args) {
            GpuPool pool = GpuPool.onDevice(0);
            pool.fill(pool.allocate(16 * MIB), (byte) 1);
            pool.free(pool.allocate(MIB, GpuStream.PER_THREAD), GpuStream.PER_THREAD);
        }
    }
}
