package io.lazyfree.jcuda;

import static io.lazyfree.jcuda.JCudaHandles.address;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationTag;
import io.lazyfree.DoubleFreeException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.InvalidPointerException;
import java.io.IOException;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUstream;
import jcuda.runtime.cudaStream_t;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The adapters on the simulated device, where any handle names a stream. */
class JCudaPoolTest {
    private final GpuPool pool = GpuPool.builder().simulated(1L << 30).build();
    private final JCudaPool memory = JCudaPool.of(pool);

    @AfterEach
    void closePool() {
        pool.close();
    }

    @Test
    void aNewPointerHoldsALiveBlockUntilItIsFreed() {
        Pointer pointer = memory.allocate(1000);
        assertThat(pool.sizeOf(address(pointer))).isEqualTo(1000);
        memory.free(pointer);
        assertThat(pool.stats().liveBytes()).isZero();
        assertThatThrownBy(() -> memory.free(pointer)).isInstanceOf(DoubleFreeException.class);
    }

    @Test
    void pointersWorkAsKeys() {
        Pointer first = memory.allocate(256);
        Pointer same = JCudaHandles.pointer(address(first));
        assertThat(first).isExactlyInstanceOf(Pointer.class).isNotEqualTo(memory.allocate(256))
                .isEqualTo(same).hasSameHashCodeAs(same);
    }

    @Test
    void jcudaSeesTheAddressInAFilledPointer() {
        CUdeviceptr target = new CUdeviceptr().withByteOffset(64);
        assertThat(memory.allocate(target, 512)).isSameAs(target);
        assertThat(pool.sizeOf(address(target))).isEqualTo(512);
        assertThat(target).isEqualTo(JCudaHandles.devicePointer(address(target)))
                .hasToString("CUdeviceptr[nativePointer=0x%x,byteOffset=0]", address(target));
    }

    @Test
    void aFailedAllocationLeavesTheTargetAlone() {
        Pointer target = memory.allocate(256);
        long before = address(target);
        assertThatThrownBy(() -> memory.allocate(target, 2L << 30)).isInstanceOf(GpuOutOfMemoryException.class);
        assertThatIllegalArgumentException().isThrownBy(() -> memory.allocate(target, -1));
        assertThat(address(target)).isEqualTo(before);
    }

    @Test
    void zeroBytesGiveTheNullPointerWhichIsFreeToFree() {
        Pointer empty = memory.allocate(0);
        assertThat(empty).isEqualTo(new Pointer());
        memory.free(empty);
        assertThat(pool.stats().invalidFrees()).isZero();
    }

    @Test
    void anOffsetCountsTowardsTheAddress() {
        Pointer block = memory.allocate(4096);
        Pointer inside = block.withByteOffset(512);
        assertThat(address(inside)).isEqualTo(address(block) + 512);
        assertThatThrownBy(() -> memory.free(inside)).isInstanceOf(InvalidPointerException.class);
        memory.free(inside.withByteOffset(-512));
        assertThat(pool.stats().liveBytes()).isZero();
    }

    @Test
    void hostPointersAreRefusedBeforeAnythingIsAllocated() {
        List<Pointer> hosts = List.of(
                Pointer.to(new float[4]), Pointer.to(ByteBuffer.allocateDirect(4)), Pointer.to(new CUdeviceptr()));
        for (Pointer host : hosts) {
            assertThatIllegalArgumentException().isThrownBy(() -> memory.allocate(host, 256))
                    .withMessageContaining("host memory");
            assertThatIllegalArgumentException().isThrownBy(() -> memory.free(host))
                    .withMessageContaining("Pointer.to");
        }
        assertThat(pool.stats().allocations()).isZero();
    }

    @Test
    void aTagReachesThePool() {
        memory.allocate(new Pointer(), 768, GpuStream.DEFAULT, AllocationTag.of("weights"));
        assertThat(pool.liveByTag()).singleElement().asString().contains("weights");
    }

    @Test
    void streamsOfBothApisReachThePool(@TempDir Path folder) throws IOException, ReflectiveOperationException {
        Path trace = folder.resolve("trace.csv");
        try (GpuPool traced = GpuPool.builder().simulated(1L << 30).recordTrace(trace).build()) {
            JCudaPool view = JCudaPool.of(traced);
            try (GpuStream runtime = view.register(created(0xa0));
                    GpuStream driver = view.register(new CUstream(created(0xb0)))) {
                view.free(view.allocate(256, runtime), JCudaHandles.stream(created(0xc0)));
                view.free(view.allocate(new CUdeviceptr(), 256, JCudaHandles.stream(new CUstream(created(0xd0)))),
                        driver);
            }
        }
        assertThat(Files.readAllLines(trace).stream().skip(1).filter(line -> !line.startsWith("#"))
                .map(line -> line.split(",")[5])).containsExactly("0xa0", "0xc0", "0xd0", "0xb0");
    }

    @Test
    void aStreamIsTheSameThroughEitherApi() throws ReflectiveOperationException {
        cudaStream_t stream = created(0xa0);
        try (GpuStream registered = memory.register(stream)) {
            assertThat(registered.handle()).isEqualTo(0xa0);
            assertThatIllegalStateException().isThrownBy(() -> memory.register(new CUstream(stream)))
                    .withMessageContaining("already registered");
        }
    }

    @Test
    void everyNameOfTheDefaultStreamIsUnderstood() throws ReflectiveOperationException {
        assertThat(List.of(JCudaHandles.stream((cudaStream_t) null), JCudaHandles.stream((CUstream) null),
                JCudaHandles.stream(new cudaStream_t()), JCudaHandles.stream(created(1))))
                .containsOnly(GpuStream.DEFAULT);
        assertThat(JCudaHandles.stream(created(2)).handle()).isEqualTo(GpuStream.PER_THREAD.handle());
    }

    @Test
    void registeringBeforeCreatingIsRefused() {
        assertThatIllegalArgumentException().isThrownBy(() -> memory.register(new cudaStream_t()))
                .withMessageContaining("has not been created");
    }

    /** Does to the object what cudaStreamCreate does. */
    private static cudaStream_t created(long handle) throws ReflectiveOperationException {
        cudaStream_t stream = new cudaStream_t();
        Field field = NativePointerObject.class.getDeclaredField("nativePointer");
        field.setAccessible(true);
        field.setLong(stream, handle);
        return stream;
    }
}
