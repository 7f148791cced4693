package io.lazyfree;

import io.lazyfree.internal.observe.DebugTracker;
import org.jspecify.annotations.Nullable;

/** Those who must hear of each block of a pool: debug mode, running spill handlers, and tasks that wait. */
final class AllocationListeners {
    private final NativePool core;
    private final Spiller spiller;
    private final @Nullable DebugTracker debug;
    /**
     * One number for all, so that a warm call tests one. It is read without the lock, since a handler hears only of
     * its own thread's blocks, and a task that misses a free polls.
     */
    private int count;

    AllocationListeners(NativePool core, Spiller spiller, boolean debug) {
        this.core = core;
        this.spiller = spiller;
        this.debug = debug ? new DebugTracker(core.name(), Native::stackFingerprint) : null;
        this.count = debug ? 1 : 0;
    }

    boolean any() {
        return count != 0;
    }

    /** Counts one in (1) or out (-1). */
    synchronized void add(int change) {
        count += change;
    }

    void allocated(long address, long bytes, AllocationTag tag) {
        spiller.countFreed(address, -1);
        if (debug != null) {
            debug.allocated(address, bytes, tag);
        }
    }

    /** Gives a buffer the stack trace of its allocation, in debug mode. */
    void noteOrigin(Block block) {
        if (debug != null) {
            block.setOrigin(debug.origin(block.address));
        }
    }

    /** Frees a block in their sight. */
    void free(long address, @Nullable GpuStream stream, boolean guarded) {
        long allocation = debug == null ? 0 : debug.allocationAt(address);
        try {
            if (guarded) {
                core.freeGuarded(address);
            } else if (stream == null) {
                core.free(address);
            } else {
                core.freeOn(address, stream.token);
            }
        } catch (DoubleFreeException e) {
            if (debug != null) {
                e.initCause(debug.firstFree(address));
            }
            throw e;
        }
        if (debug != null) {
            debug.freed(address, allocation);
        }
        spiller.countFreed(address, 1);
    }

    void close() {
        if (debug != null) {
            debug.close();
        }
    }
}
