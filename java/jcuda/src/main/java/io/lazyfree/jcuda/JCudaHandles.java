package io.lazyfree.jcuda;

import io.lazyfree.GpuStream;
import io.lazyfree.jcuda.internal.Fields;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUstream;
import jcuda.runtime.cudaStream_t;
import org.jspecify.annotations.Nullable;

/** Converts between JCuda's objects and lazyfree's addresses and streams. The results own no memory or stream. */
public final class JCudaHandles {
    private JCudaHandles() {}

    /**
     * Returns where a pointer points, its byte offset included.
     *
     * @param pointer a {@code Pointer} or a {@code CUdeviceptr}
     * @return the address, or 0 for a pointer that was never filled
     * @throws IllegalArgumentException if the pointer is from {@code Pointer.to}
     */
    public static long address(Pointer pointer) {
        return Fields.address(pointer);
    }

    /**
     * Wraps an address for the runtime API and the libraries, such as JCublas.
     *
     * @param address for example that of a {@link io.lazyfree.DeviceBuffer}
     * @return a new pointer, which equals any other plain {@code Pointer} that was filled with this address
     */
    public static Pointer pointer(long address) {
        return Fields.fill(new Pointer(), address);
    }

    /**
     * Wraps an address for the driver API.
     *
     * @param address for example that of a {@link io.lazyfree.DeviceBuffer}
     * @return a new pointer
     */
    public static CUdeviceptr devicePointer(long address) {
        return Fields.fill(new CUdeviceptr(), address);
    }

    /**
     * Wraps a stream of the runtime API as {@link GpuStream#of} does, without registering it.
     *
     * @param stream as in JCuda, null and a stream that has not been created yet are the default stream
     * @return a stream that needs no closing
     */
    public static GpuStream stream(@Nullable cudaStream_t stream) {
        return wrap(stream);
    }

    /**
     * Wraps a stream of the driver API as {@link GpuStream#of} does, without registering it.
     *
     * @param stream as in JCuda, null and a stream that has not been created yet are the default stream
     * @return a stream that needs no closing
     */
    public static GpuStream stream(@Nullable CUstream stream) {
        return wrap(stream);
    }

    private static GpuStream wrap(@Nullable NativePointerObject stream) {
        long handle = stream == null ? 0 : Fields.handle(stream);
        // CUDA has two names for the legacy stream, 0 and 1, and the pool's fast path knows the first.
        return handle == 0 || handle == 1 ? GpuStream.DEFAULT : GpuStream.of(handle);
    }
}
