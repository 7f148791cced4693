package io.lazyfree;

import io.lazyfree.internal.observing.Logs;
import java.lang.System.Logger.Level;
import java.util.concurrent.atomic.AtomicLongFieldUpdater;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;

/**
 * The allocation under a buffer and its slices, which whoever lets go of it last frees.
 *
 * <p>It watches the first buffer, which every slice refers to. So when that is collected, they all are.
 */
final class Block extends Watchlist.Entry {
    /** The shares in the block, which one number counts. The first buffer's is set once that has closed. */
    private static final long FIRST_CLOSED = 1;
    static final long SLICE = 2;
    static final long HOST_VIEWS = 1L << 32;
    static final long COPY = 1L << 40;

    /** Not a {@code VarHandle}, whose first use costs milliseconds. */
    private static final AtomicLongFieldUpdater<Block> SHARES =
            AtomicLongFieldUpdater.newUpdater(Block.class, "shares");

    final long address;
    final long size;
    final AllocationTag tag;
    /** It starts at 0, since setting a volatile field costs as much as an atomic operation. */
    private volatile long shares;
    private volatile @Nullable Extras extras;

    /** What few blocks need. */
    private static final class Extras {
        private final PendingTransfers pending = new PendingTransfers();
        private volatile @Nullable Throwable origin;
        private volatile @Nullable IntConsumer watcher;
        private int hostViews;
    }

    Block(DeviceBuffer first, long address, long size, AllocationTag tag) {
        super(first);
        this.address = address;
        this.size = size;
        this.tag = tag;
    }

    static IllegalStateException closed() {
        return new IllegalStateException("the buffer is closed");
    }

    boolean isFirstOpen() {
        return (shares & FIRST_CLOSED) == 0;
    }

    /** Returns whether this call closed the first buffer. */
    boolean closeFirst(GpuPool pool) {
        long before = 0;
        while (!SHARES.compareAndSet(this, before, before | FIRST_CLOSED)) {
            before = shares;
            if ((before & FIRST_CLOSED) != 0) {
                return false;
            }
        }
        released(pool, before | FIRST_CLOSED, true);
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

    void release(GpuPool pool, long share) {
        released(pool, SHARES.addAndGet(this, -share), share != COPY);
    }

    private void released(GpuPool pool, long left, boolean wasView) {
        IntConsumer watcher = watcher();
        if (left == FIRST_CLOSED) {
            unlist();
            try {
                pool.freeBuffer(address);
            } finally {
                if (watcher != null) {
                    watcher.accept(0);
                }
            }
        } else if (watcher != null && wasView && views(left) > 0) {
            watcher.accept(views(left));
        }
    }

    private static long buffers(long shares) {
        return shares % HOST_VIEWS / SLICE + 1 - (shares & FIRST_CLOSED);
    }

    private static int views(long shares) {
        return (int) Math.min(Integer.MAX_VALUE, buffers(shares) + Long.signum(shares % COPY / HOST_VIEWS));
    }

    int views() {
        return views(shares);
    }

    /** Whether only host views keep the block from being freed. */
    boolean lingers() {
        return shares == FIRST_CLOSED + HOST_VIEWS;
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
    void collected(@Nullable GpuPool pool) {
        if (buffers(shares) == 0) {
            return;
        }
        boolean frees = pool != null && pool.freesLeaks();
        if (size > 0) {
            String text = "a DeviceBuffer of " + ByteSize.format(size) + " (" + tag + ") was never closed";
            Logs.log(Level.WARNING, frees && !pool.isClosed() ? text + ", and is freed now" : text, extras().origin);
        }
        if (frees) {
            // Nobody is left to say where it was used.
            pool.transfers().useAnywhere(address);
            released(pool, SHARES.updateAndGet(this, all -> all - all % HOST_VIEWS + FIRST_CLOSED), true);
        }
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

    void setOrigin(@Nullable Throwable origin) {
        extras().origin = origin;
    }

    void watch(IntConsumer watcher) {
        extras().watcher = watcher;
    }

    @Nullable IntConsumer watcher() {
        Extras mine = extras;
        return mine == null ? null : mine.watcher;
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
