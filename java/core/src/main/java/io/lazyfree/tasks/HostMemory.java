package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.internal.spilling.NoRoom;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** A store's pinned memory. It is taken at once, since pinning is many times slower than copying. Thread-safe. */
final class HostMemory {
    private final long capacity;
    private final @Nullable GpuPool pinned;
    private final AtomicLong used = new AtomicLong();

    HostMemory(GpuPool like, long capacity) {
        this.capacity = capacity;
        this.pinned = capacity == 0 ? null : Bridge.get().pinnedPool(like, capacity);
    }

    long used() {
        return used.get();
    }

    boolean couldHold(long bytes) {
        return bytes <= capacity;
    }

    /** Null if there is no room now. */
    @Nullable DeviceBuffer take(long bytes) {
        GpuPool pool = pinned;
        if (pool == null || used.getAndUpdate(now -> bytes > capacity - now ? now : now + bytes) > capacity - bytes) {
            return null;
        }
        DeviceBuffer buffer = null;
        try {
            buffer = Bridge.get().take(Bridge.get().spiller(pool).tryOnce(() -> pool.buffer(bytes)));
            return buffer;
        } catch (NoRoom fragmented) {
            return null;
        } finally {
            used.addAndGet(buffer == null ? -bytes : 0);
        }
    }

    void giveBack(DeviceBuffer buffer) {
        try {
            buffer.close();
        } finally {
            used.addAndGet(-buffer.size());
        }
    }

    void close() {
        if (pinned != null) {
            // The buffers of a store that was collected are no leaks.
            Bridge.get().freeCollected(pinned);
            pinned.close();
        }
    }
}
