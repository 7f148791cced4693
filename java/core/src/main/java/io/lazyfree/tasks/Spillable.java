package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A buffer in a {@link SpillStore}: on the device, in host memory or on disk. It is thread-safe. */
public final class Spillable implements AutoCloseable {
    /** Null once this is closed, so that it keeps no dropped store. */
    private volatile @Nullable Tiers tiers;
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
        return openTiers().acquire(entry, null);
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
        return openTiers().acquire(entry, Objects.requireNonNull(stream, "stream"));
    }

    private Tiers openTiers() {
        Tiers open = tiers;
        if (open == null) {
            throw Entry.closed();
        }
        return open;
    }

    /** Frees the buffer wherever it is. A view that is open stays valid. It is harmless the second time. */
    @Override
    public void close() {
        Tiers open = tiers;
        tiers = null;
        if (open != null) {
            open.remove(entry);
        }
    }
}
