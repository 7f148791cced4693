package io.lazyfree.internal.buffers;

import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.spilling.Spilling;
import io.lazyfree.internal.spilling.UnnamedFile;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.nio.file.Path;
import java.util.Objects;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;

/** The way into pools, buffers and scopes for lazyfree's other packages, which adds no public name to them. */
public abstract class Bridge {
    private static volatile @Nullable Bridge instance;

    /** Stands behind a scope. It is called with no lock held. */
    public interface ScopeOwner {
        /** Makes a buffer for the scope, which belongs to no scope yet. */
        DeviceBuffer allocate(long bytes, GpuStream stream, AllocationTag tag);

        /** Follows {@link BufferScope#keep}. */
        default void kept(DeviceBuffer view) {}

        /** Follows the closing of the scope's buffers, once, even if that failed. */
        default void closed() {}
    }

    protected Bridge() {}

    public static Bridge get() {
        if (instance == null) {
            try {
                MethodHandles.lookup().ensureInitialized(BufferScope.class);
            } catch (IllegalAccessException e) {
                throw new AssertionError("the class is public", e);
            }
        }
        return Objects.requireNonNull(instance);
    }

    /** For the initialiser of {@link BufferScope}. */
    public static void install(Bridge bridge) {
        instance = bridge;
    }

    public abstract BufferScope scope(GpuPool pool, GpuStream stream, ScopeOwner owner);

    /**
     * Sets the one watcher of an open view's block. With no lock held, it is told how many {@link #views} are left
     * after each has ended, and 0 once the block has gone back to the pool. It must not refer to any of them, or a
     * leak would go unnoticed.
     */
    public abstract void watch(DeviceBuffer view, IntConsumer watcher);

    public abstract @Nullable IntConsumer watcher(DeviceBuffer view);

    /** The block's open views and copies in progress. Its host views count as one, until they are collected. */
    public abstract int views(DeviceBuffer view);

    /** A new view of the same range, in no scope, whose own stream is this one. */
    public abstract DeviceBuffer view(DeviceBuffer buffer, GpuStream stream);

    /** A new view of the same range, for a store that shows it to nobody. It closes itself if it is collected. */
    public abstract DeviceBuffer storeView(DeviceBuffer buffer);

    /** Like {@link #storeView}, but it closes the old one, and throws if that was not open. */
    public abstract DeviceBuffer take(DeviceBuffer buffer);

    /** Whether a graph holds the block of an open view that is not empty, or would if it were freed now. */
    public abstract boolean isHeld(DeviceBuffer view);

    /** Deals with the pool's views that have been collected, without waiting for the thread that would. */
    public abstract void freeCollected(GpuPool pool);

    public abstract void reportDroppedStore(GpuPool pool);

    public abstract UnnamedFile unnamedFile(Path directory) throws IOException;

    public abstract int id(AllocationTag tag);

    /** For {@code Scene}, which says what the parts are. */
    public abstract @Nullable GpuOutOfMemoryException reenact(
            GpuPoolBuilder options, long capacity, long taken, long[] parts, long size, long stream);

    public abstract boolean isOpen(DeviceBuffer view);

    public abstract GpuPool pool(DeviceBuffer view);

    /** Whether it is a registration that has ended. */
    public abstract boolean isClosed(GpuStream stream);

    /** Whether it is neither the default stream nor a registration. */
    public abstract boolean isRaw(GpuStream stream);

    /** From now on, the whole device stands in for the streams that are declared for the block. */
    public abstract void useAnywhere(DeviceBuffer view);

    /**
     * Declares a stream, and puts it behind the work queued on the block's stream and on all that are declared for
     * it. The whole device stands in for a stream that is not registered.
     */
    public abstract void followUses(DeviceBuffer view, GpuStream stream);

    /** Blocks until the work that {@link #followUses} would follow has finished. */
    public abstract void awaitUses(DeviceBuffer view);

    /** A pool that can be copied to and from this one, and that has taken all of its limit. */
    public abstract GpuPool pinnedPool(GpuPool like, long bytes);

    public abstract Spilling spiller(GpuPool pool);

    /** Like {@link GpuPool#dump}, to where the flight recorder writes. */
    public abstract Path dumpToRecordersFile(GpuPool pool);

    /** Does what the timer of the idle timeout does at each tick. */
    public abstract void tick(GpuPool pool);

    /** Keeps freed blocks out of use as debug mode does, without its stack traces. */
    public abstract void delayReuse(GpuPoolBuilder builder, boolean delay);
}
