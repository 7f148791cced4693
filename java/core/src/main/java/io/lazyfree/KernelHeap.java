package io.lazyfree;

import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativePool;

/**
 * A part of a pool from which CUDA kernels allocate, with the {@code malloc} and {@code free} of
 * {@linkplain #header lazyfree.cuh}.
 *
 * <pre>{@code
 * try (KernelHeap heap = KernelHeap.create(pool, 64 << 20)) {
 *     // launch kernels with heap.handle() as their lazyfree::Heap argument
 *     long failures = heap.stats().failedAllocations();
 * }
 * }</pre>
 *
 * <p>It is thread-safe. Reading its counters and closing it wait for the whole device. Those and its creation use
 * the default stream, and so may throw {@link IllegalStateException} while a blocking stream is being captured.
 */
public final class KernelHeap implements AutoCloseable {
    private final GpuPool pool;
    private final DeviceBuffer block;
    private final long address;
    private volatile boolean closed;

    private KernelHeap(GpuPool pool, DeviceBuffer block) {
        this.pool = pool;
        this.block = block;
        this.address = block.address();
    }

    /**
     * Carves a heap out of a pool, ready for kernels on any stream. The pool counts it as one live
     * block with the tag {@code kernel heap}.
     *
     * @param pool where the memory comes from
     * @param bytes 64 KiB to 512 GiB, the heap's own bookkeeping included
     * @return a heap, which the caller closes
     * @throws GpuOutOfMemoryException if there is no room, even after spilling
     * @throws IllegalArgumentException if the size is out of range
     */
    public static KernelHeap create(GpuPool pool, long bytes) {
        Arguments.requireSize(bytes, "the size");
        NativePool core = pool.buffers.open();
        AllocationTag tag = AllocationTag.of(Native.heapTag(bytes));
        DeviceBuffer block = pool.buffer(bytes, GpuStream.DEFAULT, tag);
        try {
            core.prepareHeap(block.address());
            return new KernelHeap(pool, block);
        } catch (RuntimeException e) {
            block.close();
            throw e;
        }
    }

    /** {@return the text of {@code lazyfree.cuh}, to give to NVRTC under that name} It needs no GPU. */
    public static String header() {
        Native.load();
        return Native.heapHeader();
    }

    /**
     * {@return the value of a kernel's {@code lazyfree::Heap} argument}
     *
     * @throws IllegalStateException if the heap or its pool is closed
     */
    public long handle() {
        if (closed) {
            throw new IllegalStateException("the kernel heap is closed");
        }
        return block.address();
    }

    /**
     * Waits for the kernels queued on every stream, and reads the heap's counters.
     *
     * @return the counters
     * @throws IllegalStateException if the heap or its pool is closed
     */
    public synchronized KernelHeapStats stats() {
        return new KernelHeapStats(pool.buffers.open().heapStats(handle()));
    }

    /**
     * Returns the heap to the pool, with any blocks that kernels have left in it. Its reuse follows the
     * kernels queued on every stream so far. It does nothing the second time, or once the pool is
     * closed. If it throws, the heap is still open.
     */
    @Override
    public synchronized void close() {
        if (!closed) {
            pool.buffers.core().followKernels(address);
            closed = true;
            block.close();
        }
    }
}
