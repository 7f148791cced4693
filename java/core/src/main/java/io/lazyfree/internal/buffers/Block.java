package io.lazyfree.internal.buffers;

import io.lazyfree.ByteSize;
import io.lazyfree.internal.jni.NativePool;
import io.lazyfree.internal.observe.Warnings;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.concurrent.atomic.AtomicLongFieldUpdater;
import org.jspecify.annotations.Nullable;

/**
 * The allocation under a buffer and its slices, which whoever lets go of it last frees.
 *
 * <p>It watches the first buffer, and each other one's {@link Part} watches that. It is reachable from a static field,
 * so nothing that it refers to may lead to the pool.
 */
final class Block extends LeakDetector.Entry {
    /** The shares in the block, which one number counts. The first buffer's is set once that has closed. */
    private static final long FIRST_CLOSED = 1;
    static final long SLICE = 2;
    static final long HOST_VIEWS = 1L << 32;
    static final long COPY = 1L << 40;

    /** Not a {@code VarHandle}, whose first use costs milliseconds. */
    private static final AtomicLongFieldUpdater<Block> SHARES =
            AtomicLongFieldUpdater.newUpdater(Block.class, "shares");

    final long address;
    /** Only an {@link Extent} changes it. */
    long size;
    final Tag tag;
    final @Nullable Payer payer;
    /** It starts at 0, since setting a volatile field costs as much as an atomic operation. */
    private volatile long shares;
    private volatile @Nullable Extras extras;

    /** What few blocks need. */
    private static final class Extras {
        private final PendingTransfers pending = new PendingTransfers();
        private volatile @Nullable Throwable origin;
        private volatile int storeViews;
        /** Guarded by the lock of the leak detector's sweep. */
        private boolean leakReported;
        /** Weak, or the pool would keep a store that was dropped. */
        private volatile @Nullable Reference<Runnable> store;
        private int hostViews;
        private volatile @Nullable Extent extent;
    }

    Block(View first, long address, long size, Tag tag, @Nullable Payer payer) {
        super(first);
        this.address = address;
        this.size = size;
        this.tag = tag;
        this.payer = payer;
    }

    static IllegalStateException closed() {
        return new IllegalStateException("the buffer is closed");
    }

    boolean isFirstOpen() {
        return (shares & FIRST_CLOSED) == 0;
    }

    /** Returns whether this call closed the first buffer. */
    boolean closeFirst(BufferPool pool) {
        long before = 0;
        while (!SHARES.compareAndSet(this, before, before | FIRST_CLOSED)) {
            before = shares;
            if ((before & FIRST_CLOSED) != 0) {
                return false;
            }
        }
        released(pool, before | FIRST_CLOSED);
        return true;
    }

    /** Throws if the block has been freed. */
    void retain(long share) {
        long before;
        do {
            before = shares;
            if (before == FIRST_CLOSED) {
                throw closed();
            }
        } while (!SHARES.compareAndSet(this, before, before + share));
    }

    void release(BufferPool pool, long share) {
        released(pool, SHARES.addAndGet(this, -share));
    }

    /** For an object that was collected, perhaps with its pool. */
    void release(@Nullable BufferPool pool, NativePool core, long share) {
        if (pool != null) {
            release(pool, share);
        } else if (SHARES.addAndGet(this, -share) == FIRST_CLOSED) {
            unlist();
            if (core.freeUnlessClosed(address)) {
                Warnings.passOnNativeLog();
            }
        }
    }

    private void released(BufferPool pool, long left) {
        if (left == FIRST_CLOSED) {
            unlist();
            long watch = 0;
            try {
                watch = pool.freeBuffer(address, payer != null);
            } finally {
                if (payer != null) {
                    payer.freed(pool, address, watch);
                }
            }
        } else {
            Runnable onLastView = storeListener();
            if (onLastView != null && views(left) == 1) {
                onLastView.run();
            }
        }
    }

    /** The open buffers and the copies in progress, and one for all host views. */
    private static int views(long shares) {
        long buffers = shares % HOST_VIEWS / SLICE + 1 - (shares & FIRST_CLOSED);
        return (int) Math.min(Integer.MAX_VALUE, buffers + Long.signum(shares % COPY / HOST_VIEWS) + shares / COPY);
    }

    int views() {
        return views(shares);
    }

    /** Whether only host views keep the block from being freed or spilled. */
    boolean lingers() {
        return shares == FIRST_CLOSED + HOST_VIEWS + (isInStore() ? SLICE : 0);
    }

    /** Counts a spill store's own view in (1) or out (-1). */
    void countStoreView(int change) {
        Extras mine = extras();
        synchronized (mine) {
            mine.storeViews += change;
        }
    }

    boolean isInStore() {
        Extras mine = extras;
        return mine != null && mine.storeViews > 0;
    }

    /** Counts a host view in (1) or out (-1), and returns whether it was the first or the last. */
    boolean countHostView(int change) {
        Extras mine = extras();
        synchronized (mine) {
            mine.hostViews += change;
            return mine.hostViews == Math.max(change, 0);
        }
    }

    @Override
    void collected(@Nullable BufferPool pool, LeakDetector leaks) {
        if (isFirstOpen() && reportLeak(pool, leaks, false)) {
            // Giving up the first buffer's share sets its bit, and nobody else can close that buffer now.
            release(pool, leaks.core, -FIRST_CLOSED);
        }
    }

    /** Logs a buffer or slice that was never closed, once for the block. Returns whether to close it now. */
    boolean reportLeak(@Nullable BufferPool pool, LeakDetector leaks, boolean isSlice) {
        boolean isGrowable = extent() != null;
        if ((size > 0 || isGrowable) && !extras().leakReported) {
            extras().leakReported = true;
            String text = (isSlice ? "a slice of " : "") + (isGrowable ? "a GrowableBuffer of " : "a DeviceBuffer of ")
                    + ByteSize.format(size) + " (" + tag.name() + ") was never closed";
            if (leaks.freesLeaks && pool != null && !pool.isClosed()) {
                text += isSlice ? ", and is closed now" : ", and is freed now";
            }
            Warnings.log(leaks.core.name(), Warnings.Kind.LEAK, text, extras().origin);
        }
        if (leaks.freesLeaks) {
            // Nobody is left to say where it was used.
            leaks.transfers.useAnywhere(address);
        }
        return leaks.freesLeaks;
    }

    private Extras extras() {
        Extras mine = extras;
        if (mine != null) {
            return mine;
        }
        synchronized (this) {
            mine = extras;
            if (mine == null) {
                mine = new Extras();
                extras = mine;
            }
            return mine;
        }
    }

    Extent makeGrowable() {
        Extent extent = new Extent(this);
        extras().extent = extent;
        return extent;
    }

    /** Keeps a growable block from shrinking into a range, or throws if it has. */
    void enter(long offset, long length) {
        Extent extent = extent();
        if (extent != null) {
            extent.enter(offset, length);
        }
    }

    /** Ends the use of a range that {@link #enter} was given. */
    void leave(long end) {
        Extent extent = extent();
        if (extent != null) {
            extent.leave(end);
        }
    }

    private @Nullable Extent extent() {
        Extras mine = extras;
        return mine == null ? null : mine.extent;
    }

    void setOrigin(@Nullable Throwable origin) {
        extras().origin = origin;
    }

    /** Returns false if a store has the block already. */
    boolean enterStore(Runnable onLastView) {
        Extras mine = extras();
        synchronized (mine) {
            boolean isFree = storeListener() == null;
            if (isFree) {
                mine.store = new WeakReference<>(onLastView);
            }
            return isFree;
        }
    }

    void leaveStore() {
        extras().store = null;
    }

    private @Nullable Runnable storeListener() {
        Extras mine = extras;
        Reference<Runnable> store = mine == null ? null : mine.store;
        return store == null ? null : store.get();
    }

    PendingTransfers pending() {
        return extras().pending;
    }

    /** Blocks until the host can read or write a range. */
    void awaitTransfers(long offset, long length, boolean writes) {
        Extras mine = extras;
        if (mine != null) {
            mine.pending.precede(offset, length, writes, null);
        }
    }
}
