package io.lazyfree;

import io.lazyfree.internal.buffers.Growable;

/**
 * A buffer that grows and shrinks in place, such as a cache of keys and values. Its address never changes, so nothing
 * is copied and a captured graph stays valid.
 *
 * <pre>{@code
 * try (GrowableBuffer cache = pool.growable(64L << 30)) {
 *     cache.resize(tokens * bytesPerToken);
 *     // launch kernels on cache.address()
 * }
 * }</pre>
 *
 * <p>Its maximum costs only addresses, and its size takes the pool's memory in steps of 2 MiB. It is thread-safe. As
 * with a {@link DeviceBuffer}, its memory is freed when it and all its slices have been closed.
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

    /** {@return the largest size that it can be given} */
    public long maxSize() {
        return buffer.maxSize();
    }

    /** {@return the stream on which the buffer can be used without being declared} */
    public GpuStream stream() {
        return GpuStream.of(buffer.whole().stream());
    }

    /**
     * Sets the size, and keeps the bytes below both sizes. If it throws, nothing has changed. The buffer's stream must
     * still exist.
     *
     * <p>New bytes are not cleared, and can be used on that stream at once. Room for them is found as by
     * {@link GpuPool#allocate(long, GpuStream, AllocationTag)}. The reuse of the bytes that it gives up follows the
     * work queued so far on that stream, and on those {@linkplain #useOn declared} for the buffer.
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
     * Makes a buffer of a part of this one, for copies and fills. This one cannot shrink into it until it is closed.
     *
     * @param offset where it starts, in bytes
     * @param length its size in bytes
     * @return a buffer that belongs to this one's scope, if that has one, and that the caller closes otherwise
     * @throws IndexOutOfBoundsException if the range is not within the present size
     */
    public DeviceBuffer slice(long offset, long length) {
        return new DeviceBuffer(buffer.whole().slice(offset, length));
    }

    /**
     * Declares that the buffer is also used on another stream. The reuse of whatever it gives up later will wait for
     * the work queued there by then.
     *
     * @param other a raw stream, or one that is registered with any pool of this GPU
     */
    public void useOn(GpuStream other) {
        buffer.whole().useOn(other.ref());
    }

    /** Frees the memory, once no slice is open. Calling it again does nothing. */
    @Override
    public void close() {
        buffer.whole().close();
    }
}
