package io.lazyfree;

import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativePool;

/**
 * A part of a pool from which CUDA kernels allocate, with the {@code malloc} and {@code free} of {@linkplain #header
 * lazyfree.cuh}. It is thread-safe.
 *
 * <pre>{@code
 * try (KernelHeap heap = KernelHeap.create(pool, 64 << 20)) {
 *     // launch kernels with heap.handle() as their lazyfree::Heap argument
 *     long failures = heap.stats().failedAllocations();
 * }
 * }</pre>
 *
 * <p>In a kernel, {@code malloc} returns an uninitialised block that is aligned to at least 16 bytes, or null if there
 * is no room. A request of up to 16 KiB is rounded up to one of 19 size classes, and a larger one takes adjacent pages
 * of 32 KiB. A double or invalid {@code free} is counted and ignored, but a stale {@code free} of an address that has
 * been handed out again is not detected.
 *
 * <p>Creating a heap and reading its counters use the default stream, so they may throw {@link IllegalStateException}
 * while a blocking stream is being captured. Keep a heap open for as long as a graph that uses it may be launched.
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
     * Creates a heap, and waits until kernels on any stream can use it. The pool counts the heap as one live block with
     * the tag {@code kernel heap}.
     *
     * <p>A heap does not grow. It has {@code (bytes - 8192) / 33060} pages, and each size class in use needs a page of
     * its own, so give mixed sizes at least a few MiB.
     *
     * @param pool the pool that provides the memory
     * @param bytes 64 KiB to 512 GiB, including the heap's own bookkeeping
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

    /**
     * {@return the text of {@code lazyfree.cuh}, to give to NVRTC under that name} This call needs no GPU. The header
     * compiles under nvcc and NVRTC for compute capability 7.0 and later. A kernel that calls {@code malloc} can need
     * 72 registers, so declare {@code __launch_bounds__(1024)} on one that is launched with 1,024 threads in a block.
     */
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
     * Waits for the kernels queued on every stream, and returns the heap to the pool with any blocks that are still
     * allocated in it. If this throws, the heap is still open. Calling {@code close()} again, or after the pool is
     * closed, does nothing.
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
