package io.lazyfree.internal.buffers;

import io.lazyfree.DoubleFreeException;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.observe.DebugTracker;
import org.jspecify.annotations.Nullable;

/**
 * Those who must hear of a pool's blocks: debug mode, running spill handlers, and tasks.
 *
 * <p>The counts are read without the lock. A handler and a task count only their own thread's blocks, and a task that
 * misses a free polls.
 */
public final class AllocationListeners {
    /** Threads share these by their ids. A power of two. */
    private static final int STRIPES = 64;

    private final BufferPool pool;
    private final @Nullable DebugTracker debug;
    private final int[] watchedThreads = new int[STRIPES];
    /** One number for each kind of call, so that a warm one tests one. */
    private int forAllocations;
    private int forFrees;
    private int handlers;

    AllocationListeners(BufferPool pool, boolean debug) {
        this.pool = pool;
        this.debug = debug ? new DebugTracker(pool.name(), Native::stackFingerprint) : null;
        this.forAllocations = debug ? 1 : 0;
        this.forFrees = forAllocations;
    }

    /** Counts a running spill handler in (1) or out (-1). */
    synchronized void countHandler(int change) {
        handlers += change;
        forAllocations += change;
        forFrees += change;
    }

    /** Begins (1) or ends (-1) the calls of {@link TaskHooks#took} for a thread. */
    public synchronized void watchThread(long id, int change) {
        watchedThreads[(int) id & (STRIPES - 1)] += change;
        forAllocations += change;
    }

    /** Begins (1) or ends (-1) the calls of {@link TaskHooks#freed} for frees. */
    public synchronized void watchFrees(int change) {
        forFrees += change;
    }

    /** A block is direct if it was asked of the pool, and not of a budget or a store. */
    void allocated(long address, long bytes, Tag tag, boolean isDirect) {
        if (forAllocations != 0 && address != 0) {
            tell(address, bytes, tag, isDirect);
        }
    }

    private void tell(long address, long bytes, Tag tag, boolean isDirect) {
        if (debug != null) {
            debug.allocated(address, bytes, tag.name());
        }
        grown(isDirect);
    }

    /** To handlers and tasks, a buffer that has grown is like an allocation. */
    void grown(boolean isDirect) {
        if (handlers != 0) {
            pool.handlers().countFreed(-1);
        }
        if (isDirect && watchedThreads[(int) Thread.currentThread().getId() & (STRIPES - 1)] != 0) {
            pool.tellTasks(TaskHooks::took);
        }
    }

    /** Gives a buffer the stack trace of its allocation, in debug mode. */
    void noteOrigin(Block block) {
        if (debug != null) {
            block.setOrigin(debug.origin(block.address));
        }
    }

    boolean anyForFrees() {
        return forFrees != 0;
    }

    /** Returns what {@link #freed} needs, since another thread may be given the address before that. */
    long beforeFree(long address) {
        return debug == null ? 0 : debug.allocationAt(address);
    }

    void freed(long address, long allocation) {
        if (debug != null) {
            debug.freed(address, allocation);
        }
        if (address != 0) {
            shrunk();
        }
    }

    /** And one that has shrunk is like a free. */
    void shrunk() {
        pool.handlers().countFreed(1);
        pool.tellTasks(TaskHooks::freed);
    }

    DoubleFreeException withFirstFree(DoubleFreeException refusal) {
        if (debug != null) {
            refusal.initCause(debug.firstFree(refusal.address()));
        }
        return refusal;
    }

    void close() {
        if (debug != null) {
            debug.close();
        }
    }
}
