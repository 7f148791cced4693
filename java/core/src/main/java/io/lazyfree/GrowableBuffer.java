package io.lazyfree;

import io.lazyfree.internal.buffers.Growable;

/**
 * A buffer that grows and shrinks in place, such as a key-value cache. Its address never changes, so nothing is copied,
 * and a captured graph stays valid for the bytes that the buffer still has. It is thread-safe.
 *
 * <pre>{@code
 * try (GrowableBuffer cache = pool.growable(64L << 30)) {
 *     cache.resize(tokens * bytesPerToken);
 *     // launch kernels on cache.address()
 * }
 * }</pre>
 *
 * <p>The maximum size reserves only addresses. The buffer takes the pool's memory in whole units of 2 MiB, and at most
 * a 32nd more than it needs, so use plain buffers for small things. In the counters, tags and traces it is one live
 * block of its current size. Its memory is freed when it and all its slices have been closed.
 */
public final class GrowableBuffer implements AutoCloseable {
    private final Growable buffer;

    GrowableBuffer(Growable buffer) {
        this.buffer = buffer;
    }

    /**
     * {@return the device address, which is the same at every size}
     *
     * @throws IllegalStateException if the buffer or its pool is closed
     */
    public long address() {
        return buffer.address();
    }

    /** {@return the size in bytes, which is 0 at first} */
    public long size() {
        return buffer.size();
    }

    /** {@return the largest size that the buffer can be given} */
    public long maxSize() {
        return buffer.maxSize();
    }

    /** {@return the stream on which the buffer can be used without being declared} */
    public GpuStream stream() {
        return GpuStream.of(buffer.whole().stream());
    }

    /**
     * Changes the size, and keeps the bytes that lie below both the old and the new size. If this throws, nothing has
     * changed. The buffer's stream must still exist.
     *
     * <p>New bytes are not cleared, and can be used on that stream at once. Growing spills, waits and overflows as
     * {@link GpuPool#allocate(long, GpuStream, AllocationTag)} does, but takes from the host only what the device
     * lacks.
     *
     * <p>Bytes that the buffer gives up are reused only after the work queued so far on its stream and on the streams
     * {@linkplain #useOn declared} for it. Wait for your own work on other streams before the buffer grows into the
     * same bytes again. Their pages stay in place until another request needs them, so growing back usually makes no
     * driver call.
     *
     * @param bytes the new size
     * @throws GpuOutOfMemoryException if there is no room, even after spilling
     * @throws IllegalArgumentException if the size is negative, or above the maximum
     * @throws IllegalStateException if an open slice would lose bytes, or the buffer or its pool is closed
     */
    public void resize(long bytes) {
        buffer.resize(Arguments.requireSize(bytes, "the size"));
    }

    /**
     * Returns a buffer for a range of this one, for copies and fills. This buffer cannot shrink into the range until
     * the slice is closed.
     *
     * @param offset where the range starts, in bytes
     * @param length the size of the range in bytes
     * @return a slice that belongs to this buffer's scope; if there is no scope, the caller closes it
     * @throws IndexOutOfBoundsException if the range is not within the current size
     */
    public DeviceBuffer slice(long offset, long length) {
        return new DeviceBuffer(buffer.whole().slice(offset, length));
    }

    /**
     * Declares that the buffer is also used on another stream. When the buffer later shrinks or is freed, the reuse of
     * that memory also follows the work queued on the stream by then.
     *
     * @param other a raw stream, or one that is registered with any pool of this GPU
     */
    public void useOn(GpuStream other) {
        buffer.whole().useOn(other.ref());
    }

    /** Closes the buffer. Its memory is freed once no slice is open. Calling {@code close()} again does nothing. */
    @Override
    public void close() {
        buffer.whole().close();
    }
}
