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
 * Allocates from a {@link GpuPool} into JCuda's pointers, for both the runtime and the driver API.
 *
 * <pre>{@code
 * JCudaPool memory = JCudaPool.of(pool);
 * Pointer a = memory.allocate(bytes);                          // for cudaMalloc
 * CUdeviceptr b = memory.allocate(new CUdeviceptr(), bytes);   // for cuMemAlloc
 * memory.free(a);
 * memory.free(b);
 * }</pre>
 *
 * <p>This object keeps no state, so it is thread-safe and needs no closing. It differs from JCuda's own calls in these
 * ways:
 * <ul>
 *   <li>A failure is always one of the pool's exceptions, whatever JCuda's {@code setExceptionsEnabled} says.
 *   <li>Reused memory holds old bytes, so clear a block if you need zeros.
 *   <li>A block must be freed where it came from. {@code free} refuses a block from {@code cudaMalloc}, and you must
 *       never pass one of the pool's to {@code cudaFree}.
 *   <li>The pool lives in the device's primary context, and does not make it current. With the driver API, get that
 *       context from {@code cuDevicePrimaryCtxRetain} instead of calling {@code cuCtxCreate}.
 *   <li>A pointer to managed or pinned memory has no {@code getByteBuffer()}.
 * </ul>
 */
public final class JCudaPool {
    private final GpuPool pool;

    private JCudaPool(GpuPool pool) {
        this.pool = pool;
    }

    /** {@return an adapter for a pool} The caller still closes the pool itself. */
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
     * Allocates a block as {@link GpuPool#allocate(long, GpuStream, AllocationTag)} does, and stores its address in a
     * pointer. That changes the pointer's hash code, and does not free what it pointed to before. If the allocation
     * fails, the pointer is left as it was.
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
     * Frees a block on the stream that it was allocated on, and leaves the pointer object unchanged. Unlike
     * {@code cudaFree}, this normally does not wait for the GPU. So declare any other stream that uses the block with
     * {@link GpuPool#useOn}.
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
     * Registers a stream of the runtime API, which makes frees on it several times as fast.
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
     * Registers a stream of the driver API, which makes frees on it several times as fast.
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
