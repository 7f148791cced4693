package io.lazyfree.jcuda;

import static jcuda.runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost;
import static jcuda.runtime.cudaMemcpyKind.cudaMemcpyHostToDevice;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import io.lazyfree.InvalidPointerException;
import jcuda.Pointer;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaStream_t;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class RuntimeApiGpuTest extends GpuTest {
    @BeforeEach
    void selectDevice() {
        JCuda.setExceptionsEnabled(true);
        JCuda.cudaSetDevice(0);
    }

    @Test
    void bytesSurviveARoundTripThroughAnOffset() {
        Pointer block = memory.allocate(new Pointer(), 8);
        JCuda.cudaMemcpy(block, Pointer.to(new byte[] {1, 2, 3, 4, 5, 6, 7, 8}), 8, cudaMemcpyHostToDevice);
        assertThat(read(block.withByteOffset(5), 3)).containsExactly(6, 7, 8);
        memory.free(block);
    }

    @Test
    void jcudaReadsWhatABufferWasGiven() {
        try (DeviceBuffer buffer = pool.buffer(3)) {
            buffer.copyFrom(new byte[] {9, 8, 7});
            assertThat(read(JCudaHandles.pointer(buffer.address()), 3)).containsExactly(9, 8, 7);
        }
    }

    @Test
    void aBlockFromCudaMallocIsRefused() {
        Pointer foreign = new Pointer();
        JCuda.cudaMalloc(foreign, 256);
        assertThatThrownBy(() -> memory.free(foreign)).isInstanceOf(InvalidPointerException.class);
        JCuda.cudaFree(foreign);
    }

    @Test
    void theSpecialStreamsAllocate() {
        for (cudaStream_t special : new cudaStream_t[] {JCuda.cudaStreamLegacy, JCuda.cudaStreamPerThread}) {
            Pointer block = memory.allocate(64, JCudaHandles.stream(special));
            JCuda.cudaMemsetAsync(block, 5, 64, special);
            JCuda.cudaStreamSynchronize(special);
            assertThat(read(block, 64)).containsOnly(5);
            memory.free(block, JCudaHandles.stream(special));
        }
    }

    @ParameterizedTest(name = "registered: {0}")
    @ValueSource(booleans = {true, false})
    void reuseOnAnotherStreamWaitsForQueuedWork(boolean registered) {
        cudaStream_t busy = createStream();
        cudaStream_t idle = createStream();
        try (GpuStream first = registered ? memory.register(busy) : JCudaHandles.stream(busy);
                GpuStream second = registered ? memory.register(idle) : JCudaHandles.stream(idle)) {
            Pointer old = memory.allocate(LARGE, first);
            for (int i = 0; i < BACKLOG; i++) {
                JCuda.cudaMemsetAsync(old, 1, LARGE, busy);
            }
            memory.free(old, first);

            Pointer reused = memory.allocate(LARGE, second);
            JCuda.cudaMemsetAsync(reused, 2, LARGE, idle);
            JCuda.cudaDeviceSynchronize();
            assertThat(read(reused.withByteOffset(LARGE / 2), 4096)).containsOnly(2);
            memory.free(reused);
        } finally {
            JCuda.cudaStreamDestroy(busy);
            JCuda.cudaStreamDestroy(idle);
        }
    }

    private static cudaStream_t createStream() {
        cudaStream_t stream = new cudaStream_t();
        JCuda.cudaStreamCreateWithFlags(stream, JCuda.cudaStreamNonBlocking);
        return stream;
    }

    private static byte[] read(Pointer source, int length) {
        byte[] bytes = new byte[length];
        JCuda.cudaMemcpy(Pointer.to(bytes), source, length, cudaMemcpyDeviceToHost);
        return bytes;
    }
}
