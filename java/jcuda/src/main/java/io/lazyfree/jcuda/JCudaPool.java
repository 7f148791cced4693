package io.lazyfree.jcuda;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.jcuda.internal.Fields;
import java.util.Objects;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import jcuda.driver.CUstream;
import jcuda.runtime.cudaStream_t;

/**
 * A {@link GpuPool} that deals in JCuda's pointers.
 *
 * <pre>{@code
 * JCudaPool memory = JCudaPool.of(pool);
 * Pointer a = memory.allocate(bytes);                          // for cudaMalloc
 * CUdeviceptr b = memory.allocate(new CUdeviceptr(), bytes);   // for cuMemAlloc
 * memory.free(a);
 * memory.free(b);
 * }</pre>
 *
 * <p>It keeps no state, so it is thread-safe and needs no closing. The pool's promises and exceptions
 * apply, whatever JCuda's {@code setExceptionsEnabled} says.
 */
public final class JCudaPool {
    private final GpuPool pool;

    private JCudaPool(GpuPool pool) {
        this.pool = pool;
    }

    /**
     * Adapts a pool.
     *
     * @param pool which stays the caller's to close
     * @return a view of it
     */
    public static JCudaPool of(GpuPool pool) {
        return new JCudaPool(Objects.requireNonNull(pool, "pool"));
    }

    /**
     * Allocates on the default stream.
     *
     * @param bytes the size
     * @return a new pointer, whose address is 0 for 0 bytes
     */
    public Pointer allocate(long bytes) {
        return allocate(new Pointer(), bytes);
    }

    /**
     * Allocates on a stream.
     *
     * @param bytes the size
     * @param stream where the block can be used at once
     * @return a new pointer, whose address is 0 for 0 bytes
     */
    public Pointer allocate(long bytes, GpuStream stream) {
        return allocate(new Pointer(), bytes, stream);
    }

    /**
     * Fills a pointer with a block on the default stream, as {@code cudaMalloc} and {@code cuMemAlloc} do.
     *
     * @param <P> {@code Pointer} or {@code CUdeviceptr}
     * @param target the pointer to fill
     * @param bytes the size
     * @return the target
     * @see #allocate(Pointer, long, GpuStream, AllocationTag)
     */
    public <P extends Pointer> P allocate(P target, long bytes) {
        return allocate(target, bytes, GpuStream.DEFAULT);
    }

    /**
     * Fills a pointer with a block on a stream, as {@code cudaMallocAsync} and {@code cuMemAllocAsync} do.
     *
     * @param <P> {@code Pointer} or {@code CUdeviceptr}
     * @param target the pointer to fill
     * @param bytes the size
     * @param stream where the block can be used at once
     * @return the target
     * @see #allocate(Pointer, long, GpuStream, AllocationTag)
     */
    public <P extends Pointer> P allocate(P target, long bytes, GpuStream stream) {
        Fields.requireFillable(target);
        return Fields.fill(target, pool.allocate(bytes, stream));
    }

    /**
     * Fills a pointer with a tagged block, whose bytes are not cleared. That changes the pointer's hash
     * code, and does not free what it pointed to. If the allocation fails, the pointer is left as it was.
     *
     * @param <P> {@code Pointer} or {@code CUdeviceptr}
     * @param target the pointer to fill
     * @param bytes the size
     * @param stream where the block can be used at once
     * @param tag who the block is for
     * @return the target
     * @throws IllegalArgumentException if the size is negative, or the target refers to host memory
     */
    public <P extends Pointer> P allocate(P target, long bytes, GpuStream stream, AllocationTag tag) {
        Fields.requireFillable(target);
        return Fields.fill(target, pool.allocate(bytes, stream, tag));
    }

    /**
     * Frees a block on the stream that it was allocated on. Like {@code cudaFree} it leaves the pointer
     * object unchanged; unlike it, it waits for the GPU only where {@link GpuPool#free(long)} does.
     *
     * @param pointer the start of a live block; one that was never filled is ignored
     * @throws IllegalArgumentException if the pointer is from {@code Pointer.to}
     * @see GpuPool#free(long)
     */
    public void free(Pointer pointer) {
        pool.free(Fields.address(pointer));
    }

    /**
     * Frees a block like {@link #free(Pointer)}, after the work queued on a stream.
     *
     * @param pointer the start of a live block
     * @param stream where its last use was queued
     */
    public void free(Pointer pointer, GpuStream stream) {
        pool.free(Fields.address(pointer), stream);
    }

    /**
     * Registers a stream of the runtime API, which then allocates and frees without any driver call.
     *
     * @param stream one that {@code cudaStreamCreate} has filled
     * @return the registration, to be closed before the stream is destroyed
     * @throws IllegalArgumentException if the stream has not been created
     * @see GpuPool#register
     */
    public GpuStream register(cudaStream_t stream) {
        return registerCreated(stream);
    }

    /**
     * Registers a stream of the driver API, which then allocates and frees without any driver call.
     *
     * @param stream one that {@code cuStreamCreate} has filled, in the device's primary context
     * @return the registration, to be closed before the stream is destroyed
     * @throws IllegalArgumentException if the stream has not been created
     * @see GpuPool#register
     */
    public GpuStream register(CUstream stream) {
        return registerCreated(stream);
    }

    /** Registering before creating would quietly order the blocks on the default stream instead. */
    private GpuStream registerCreated(NativePointerObject stream) {
        long handle = Fields.handle(Objects.requireNonNull(stream, "stream"));
        if (handle == 0) {
            throw new IllegalArgumentException("the stream has not been created: call cudaStreamCreate or "
                    + "cuStreamCreate first, or use GpuStream.DEFAULT, which needs no registration");
        }
        return pool.register(handle);
    }
}
