package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.PoolParts;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.spill.Entry;
import io.lazyfree.internal.spill.Store;
import io.lazyfree.internal.spill.Target;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A buffer in a {@link SpillStore}: on the device, in host memory or on disk. It is thread-safe. */
public final class Spillable implements AutoCloseable {
    private final PoolParts pool;
    private final Entry entry;
    /** Null once this is closed, so that it keeps no dropped store. */
    private volatile @Nullable Store store;

    Spillable(PoolParts pool, Store store, Entry entry) {
        this.pool = pool;
        this.store = store;
        this.entry = entry;
    }

    /** {@return the size in bytes} */
    public long size() {
        return entry.size();
    }

    /**
     * Same as {@link #acquire(GpuStream)}, for the stream that the buffer was on when it was added. Once that stream's
     * registration is closed, the default stream is used instead.
     */
    public DeviceBuffer acquire() {
        return acquire(null, false);
    }

    /**
     * Brings the buffer to the device if it is not there, and keeps it there until the returned view and its slices are
     * closed. The call returns when the bytes are back. Several threads may hold views at once. What is written to a
     * view is kept, but the address may differ each time.
     *
     * <p>In a task of the same pool, this waits for room like any other request of a {@link Budget}. It does not queue
     * if the buffer is already acquired.
     *
     * <p>If the stream is being captured, the buffer keeps its address until the graph is gone. So does a buffer that
     * is added, or whose view is closed, on a registered stream during its capture. A capture cannot wait for a copy or
     * for another stream, so acquire the buffer once before the capture begins.
     *
     * @param stream the stream on which the view is used; work queued there from now on follows all earlier uses of the
     *     buffer
     * @return a view, which the caller may close as soon as its work is queued
     * @throws io.lazyfree.GpuOutOfMemoryException if there is no room, even after spilling
     * @throws java.io.UncheckedIOException if the buffer's file is damaged or cannot be read; other buffers are
     *     unharmed, and the call may be repeated
     * @throws IllegalStateException if this buffer, its store or its pool is closed
     */
    public DeviceBuffer acquire(GpuStream stream) {
        return acquire(Facades.unwrap(Objects.requireNonNull(stream, "stream")), false);
    }

    /**
     * Same as {@link #acquire()}, but for reading only. The store keeps its copy on the host or on disk, so the buffer
     * need not be written out again. Copies and fills into the view throw {@link ReadOnlyBufferException}, and kernels
     * must not write to it.
     *
     * @return a view, which the caller closes
     */
    public DeviceBuffer acquireReadOnly() {
        return acquire(null, true);
    }

    /** Same as {@link #acquireReadOnly()}, for a stream as in {@link #acquire(GpuStream)}. */
    public DeviceBuffer acquireReadOnly(GpuStream stream) {
        return acquire(Facades.unwrap(Objects.requireNonNull(stream, "stream")), true);
    }

    private DeviceBuffer acquire(@Nullable StreamRef stream, boolean readOnly) {
        return (DeviceBuffer) pool.wrap(openStore().acquire(entry, stream, readOnly));
    }

    /**
     * Fills the target with a range of this buffer, from wherever this buffer is now. The call needs no room on the
     * device, and returns when the bytes have arrived.
     *
     * @param target device, pinned or managed memory of this GPU; to fill part of a buffer, pass a slice
     * @param offset where in this buffer the range starts
     * @throws IndexOutOfBoundsException if this buffer has too few bytes
     * @throws java.io.UncheckedIOException if the buffer's file is damaged or cannot be read
     */
    public void copyTo(DeviceBuffer target, long offset) {
        openStore().read(entry, offset, Target.of(Facades.unwrap(target)));
    }

    /**
     * Like {@link #copyTo(DeviceBuffer, long)}, for the remaining bytes of a heap or direct buffer. It advances the
     * position.
     *
     * @param target where the bytes go
     * @param offset where in this buffer the range starts
     */
    public void copyTo(ByteBuffer target, long offset) {
        if (target.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        openStore().read(entry, offset, Target.of(target));
        target.position(target.limit());
    }

    /**
     * Like {@link #copyTo(DeviceBuffer, long)}, for a whole array.
     *
     * @param target where the bytes go
     * @param offset where in this buffer the range starts
     */
    public void copyTo(byte[] target, long offset) {
        copyTo(ByteBuffer.wrap(target), offset);
    }

    private Store openStore() {
        Store open = store;
        if (open == null) {
            throw Entry.closed();
        }
        return open;
    }

    /** Frees the buffer wherever it is. An open view stays valid. Calling {@code close()} again does nothing. */
    @Override
    public void close() {
        Store open = store;
        store = null;
        if (open != null) {
            open.remove(entry);
        }
    }
}
