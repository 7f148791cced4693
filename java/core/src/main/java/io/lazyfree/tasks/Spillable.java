package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import java.util.Objects;

/** A buffer in a {@link SpillStore}: on the device, in host memory or on disk. It is thread-safe. */
public final class Spillable implements AutoCloseable {
    private final Tiers tiers;
    private final Entry entry;

    Spillable(Tiers tiers, Entry entry) {
        this.tiers = tiers;
        this.entry = entry;
    }

    /** {@return the size in bytes} */
    public long size() {
        return entry.size;
    }

    /**
     * Acquires the buffer for the stream that it was on when it was added, or for the default stream once that one's
     * registration has ended.
     *
     * @return a view, which the caller closes
     * @see #acquire(GpuStream)
     */
    public DeviceBuffer acquire() {
        return tiers.acquire(entry, null);
    }

    /**
     * Brings the buffer to the device if it is not there, and keeps it there until the view and its slices are closed.
     * Several threads may hold it at once. What is written to it is kept, but its address may differ each time.
     *
     * <p>In a task, this waits for room like any other request of a {@link Budget}.
     *
     * @param stream where it will be used; work queued there from now on follows all earlier uses of the buffer
     * @return a view on that stream, which the caller may close as soon as the work is queued
     * @throws io.lazyfree.GpuOutOfMemoryException if there is no room, even after spilling
     * @throws java.io.UncheckedIOException if its file is damaged or cannot be read; it may be tried again
     * @throws IllegalStateException if this, its store or its pool is closed
     */
    public DeviceBuffer acquire(GpuStream stream) {
        return tiers.acquire(entry, Objects.requireNonNull(stream, "stream"));
    }

    /** Frees the buffer wherever it is. A view that is open stays valid. It is harmless the second time. */
    @Override
    public void close() {
        tiers.remove(entry);
    }
}
