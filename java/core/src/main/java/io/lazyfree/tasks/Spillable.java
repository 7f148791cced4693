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
     * Acquires the buffer for the stream that it was on when it was added, or for the default stream once that one's
     * registration has ended.
     *
     * @return a view, which the caller closes
     * @see #acquire(GpuStream)
     */
    public DeviceBuffer acquire() {
        return acquire(null, false);
    }

    /**
     * Brings the buffer to the device if it is not there, and keeps it there until the view and its slices are closed.
     * Several threads may hold it at once. What is written to it is kept, but its address may differ each time.
     *
     * <p>In a task, this waits for room like any other request of a {@link Budget}. If the stream is being captured,
     * the buffer stays at this address for as long as the graph exists. It must be on the device by then.
     *
     * @param stream where it will be used; work queued there from now on follows all earlier uses of the buffer
     * @return a view on that stream, which the caller may close as soon as the work is queued
     * @throws io.lazyfree.GpuOutOfMemoryException if there is no room, even after spilling
     * @throws java.io.UncheckedIOException if its file is damaged or cannot be read; it may be tried again
     * @throws IllegalStateException if this, its store or its pool is closed
     */
    public DeviceBuffer acquire(GpuStream stream) {
        return acquire(Facades.unwrap(Objects.requireNonNull(stream, "stream")), false);
    }

    /**
     * Like {@link #acquire()}, for reading. The store keeps the copy that it has on the host or on disk, so the buffer
     * need not be written out again. Copies and fills into the view throw {@link ReadOnlyBufferException}, and kernels
     * must not write to it.
     *
     * @return a view, which the caller closes
     */
    public DeviceBuffer acquireReadOnly() {
        return acquire(null, true);
    }

    /**
     * Like {@link #acquireReadOnly()}, for a stream as in {@link #acquire(GpuStream)}.
     *
     * @param stream where it will be read
     * @return a view on that stream, which the caller closes
     */
    public DeviceBuffer acquireReadOnly(GpuStream stream) {
        return acquire(Facades.unwrap(Objects.requireNonNull(stream, "stream")), true);
    }

    private DeviceBuffer acquire(@Nullable StreamRef stream, boolean readOnly) {
        return (DeviceBuffer) pool.wrap(openStore().acquire(entry, stream, readOnly));
    }

    /**
     * Fills a buffer with a range of this one, from wherever that is now. It needs no room on the device, and returns
     * when the bytes have arrived.
     *
     * @param target device, pinned or managed memory of this GPU; to fill a part of a buffer, give a slice
     * @param offset where in this buffer the range starts
     * @throws IndexOutOfBoundsException if this buffer has too few bytes
     * @throws java.io.UncheckedIOException if its file is damaged or cannot be read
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

    /** Frees the buffer wherever it is. A view that is open stays valid. Calling it again does nothing. */
    @Override
    public void close() {
        Store open = store;
        store = null;
        if (open != null) {
            open.remove(entry);
        }
    }
}
