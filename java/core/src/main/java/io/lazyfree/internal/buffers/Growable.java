package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.BlockRequest;

/**
 * A block that grows and shrinks in place. It is thread-safe.
 *
 * <p>Its lock is held for one try, and never while a request spills or waits: a spill handler may shrink it meanwhile.
 * A try that finds another size than its request began with does nothing, and the request begins again.
 */
public final class Growable {
    private static final long OVERTAKEN = 0;

    private final View whole;
    private final BufferPool pool;
    private final Extent extent;
    private final long maxBytes;
    private final Source source;

    /** Finds the room for a buffer, and counts it. */
    public interface Source {
        /** Makes tries until one no longer throws {@link NoRoom}, and returns its result, or throws why it stopped. */
        boolean grow(Growth growth);

        /** Follows a shrinking, under the buffer's lock. */
        default void shrunk(long bytes) {}
    }

    Growable(View whole, long maxBytes, Source source) {
        this.whole = whole;
        this.pool = whole.pool;
        this.extent = whole.block.makeGrowable();
        this.maxBytes = maxBytes;
        this.source = source;
    }

    /** The view of all that it has at any time, whose slices and closing are the buffer's. */
    public View whole() {
        return whole;
    }

    public long address() {
        whole.requireOpen();
        return whole.blockAddress();
    }

    public long size() {
        return extent.size();
    }

    public long maxSize() {
        return maxBytes;
    }

    public void resize(long bytes) {
        if (bytes > maxBytes) {
            throw new IllegalArgumentException("the growable buffer was opened with a maximum of " + maxBytes
                    + " bytes, and cannot have " + bytes);
        }
        for (boolean done = false; !done;) {
            whole.requireOpen();
            long from = size();
            done = bytes == from || (bytes < from ? shrink(from, bytes) : source.grow(new Growth(from, bytes)));
        }
    }

    private boolean shrink(long from, long to) {
        whole.pin();
        try {
            synchronized (this) {
                if (size() != from) {
                    return false;
                }
                // First, so that no new slice reaches beyond it.
                extent.setSize(to);
                try {
                    pool.core().resize(whole.blockAddress(), to, whole.stream().token, false);
                } catch (RuntimeException e) {
                    extent.setSize(from);
                    throw e;
                }
                source.shrunk(to);
            }
        } finally {
            whole.unpin();
        }
        pool.collectNews();
        pool.listeners().shrunk();
        return true;
    }

    /** A request for more bytes. */
    public final class Growth {
        public final long from;
        public final long to;

        private Growth(long from, long to) {
            this.from = from;
            this.to = to;
        }

        public BlockRequest wanted() {
            return new BlockRequest(to - from, whole.stream().token, whole.tag().id());
        }

        /**
         * It spills, but throws {@link NoRoom} and does not wait. Returns false if the size has changed meanwhile.
         *
         * @param grown runs under the buffer's lock, if it has grown
         */
        public boolean once(Runnable grown) {
            return ended(pool.once(wanted(), overflows -> attempt(overflows, grown)), false);
        }

        /** Serves a buffer that counts against no budget, as {@link BufferPool#allocate} would. */
        public boolean obtain() {
            Attempt attempt = overflows -> attempt(overflows, () -> {});
            long result = attempt.make(false);
            return ended(result < 0 ? pool.recover(wanted(), NoRoom.of(result), attempt) : result, true);
        }

        private boolean ended(long result, boolean isDirect) {
            if (result != OVERTAKEN) {
                pool.listeners().grown(isDirect);
            }
            return result != OVERTAKEN;
        }

        private long attempt(boolean overflows, Runnable grown) {
            long result;
            whole.pin();
            try {
                synchronized (Growable.this) {
                    if (size() != from) {
                        return OVERTAKEN;
                    }
                    result = pool.core().resize(whole.blockAddress(), to, whole.stream().token, overflows);
                    if (result >= 0) {
                        extent.setSize(to);
                        grown.run();
                    }
                }
            } finally {
                whole.unpin();
            }
            return pool.withoutNews(result);
        }
    }
}
