package io.lazyfree.jcuda;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUstream;
import jcuda.driver.CUstream_flags;
import jcuda.driver.JCudaDriver;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DriverApiGpuTest extends GpuTest {
    private final CUdevice device = new CUdevice();
    private boolean entered;

    @BeforeEach
    void enterPrimaryContext() {
        JCudaDriver.setExceptionsEnabled(true);
        JCudaDriver.cuInit(0);
        JCudaDriver.cuDeviceGet(device, 0);
        CUcontext context = new CUcontext();
        JCudaDriver.cuDevicePrimaryCtxRetain(context, device);
        JCudaDriver.cuCtxPushCurrent(context);
        entered = true;
    }

    @AfterEach
    void leavePrimaryContext() {
        if (entered) {
            JCudaDriver.cuCtxPopCurrent(new CUcontext());
            JCudaDriver.cuDevicePrimaryCtxRelease(device);
        }
    }

    @Test
    void numbersSurviveARoundTripThroughAnOffset() {
        CUdeviceptr block = memory.allocate(new CUdeviceptr(), 4 * Integer.BYTES);
        JCudaDriver.cuMemcpyHtoD(block, Pointer.to(new int[] {10, 20, 30, 40}), 4 * Integer.BYTES);
        assertThat(read(block.withByteOffset(Integer.BYTES), 3)).containsExactly(20, 30, 40);
        memory.free(block);
    }

    @Test
    void aBufferReadsWhatJcudaWrote() {
        try (DeviceBuffer buffer = pool.buffer(8)) {
            JCudaDriver.cuMemsetD32(JCudaHandles.devicePointer(buffer.address()), 0x07070707, 2);
            byte[] bytes = new byte[8];
            buffer.copyTo(bytes);
            assertThat(bytes).containsOnly(7);
        }
    }

    @ParameterizedTest(name = "registered: {0}")
    @ValueSource(booleans = {true, false})
    void reuseOnAnotherStreamWaitsForQueuedWork(boolean registered) {
        CUstream busy = createStream();
        CUstream idle = createStream();
        try (GpuStream first = registered ? memory.register(busy) : JCudaHandles.stream(busy);
                GpuStream second = registered ? memory.register(idle) : JCudaHandles.stream(idle)) {
            CUdeviceptr old = memory.allocate(new CUdeviceptr(), LARGE, first);
            for (int i = 0; i < BACKLOG; i++) {
                JCudaDriver.cuMemsetD32Async(old, 1, LARGE / Integer.BYTES, busy);
            }
            memory.free(old, first);

            CUdeviceptr reused = memory.allocate(new CUdeviceptr(), LARGE, second);
            JCudaDriver.cuMemsetD32Async(reused, 2, LARGE / Integer.BYTES, idle);
            JCudaDriver.cuCtxSynchronize();
            assertThat(read(reused.withByteOffset(LARGE / 2), 1024)).containsOnly(2);
            memory.free(reused);
        } finally {
            JCudaDriver.cuStreamDestroy(busy);
            JCudaDriver.cuStreamDestroy(idle);
        }
    }

    private static CUstream createStream() {
        CUstream stream = new CUstream();
        JCudaDriver.cuStreamCreate(stream, CUstream_flags.CU_STREAM_NON_BLOCKING);
        return stream;
    }

    private static int[] read(CUdeviceptr source, int count) {
        int[] numbers = new int[count];
        JCudaDriver.cuMemcpyDtoH(Pointer.to(numbers), source, (long) count * Integer.BYTES);
        return numbers;
    }
}
