package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.buffers.View;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** A store's pinned memory. It is taken at once, since pinning is many times slower than copying. Thread-safe. */
final class HostMemory {
    private final long capacity;
    private final @Nullable BufferPool pinned;
    private final AtomicLong used = new AtomicLong();

    HostMemory(BufferPool like, long capacity) {
        this.capacity = capacity;
        this.pinned = capacity == 0 ? null
                : like.newPinnedPool(like.name() + "-spill", BufferPool.inGranules(capacity));
    }

    long used() {
        return used.get();
    }

    boolean couldHold(long bytes) {
        return bytes <= capacity;
    }

    boolean hasRoom(long bytes) {
        return bytes <= capacity - used();
    }

    /** Null if there is no room now. */
    @Nullable View take(long bytes) {
        BufferPool pool = pinned;
        if (pool == null || used.getAndUpdate(now -> bytes > capacity - now ? now : now + bytes) > capacity - bytes) {
            return null;
        }
        View buffer = null;
        try {
            buffer = pool.bufferOnce(bytes, StreamRef.DEFAULT, Tag.NONE, null).takeOver();
            return buffer;
        } catch (NoRoom fragmented) {
            return null;
        } finally {
            used.addAndGet(buffer == null ? -bytes : 0);
        }
    }

    void giveBack(View buffer) {
        try {
            buffer.close();
        } finally {
            used.addAndGet(-buffer.size());
        }
    }

    void close() {
        if (pinned != null) {
            // The buffers of a store that was collected are no leaks.
            pinned.freeCollected();
            pinned.close();
        }
    }
}
