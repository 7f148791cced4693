package io.lazyfree.internal.buffers;

import io.lazyfree.GpuDriverException;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** The place and the share in its block of any buffer but the one that the block was allocated as. */
final class Part {
    final long offset;
    final long size;
    /** The stream that the block was allocated on. */
    final StreamRef home;
    final boolean isReadOnly;

    private final Share share;
    /** Held only so that it does not count as a leak while a slice of it is in use. */
    private @Nullable View parent;
    private volatile @Nullable Runnable onClose;

    enum Role {
        SLICE,
        /** What a spill store hands out. */
        ACQUIRED,
        ACQUIRED_READ_ONLY,
        /** A spill store's own. Nobody has its address, so it is closed when it is collected, and is no leak. */
        STORED
    }

    /** Takes over a share that the caller has retained. */
    Part(View view, View parent, long offset, long size, StreamRef home, Role role) {
        this.offset = offset;
        this.size = size;
        this.home = home;
        this.isReadOnly = role == Role.ACQUIRED_READ_ONLY || role == Role.SLICE && parent.isReadOnly();
        this.parent = role == Role.SLICE ? parent : null;
        this.share = new Share(view, parent.block, offset + size, role == Role.STORED);
        parent.pool.leaks().add(share);
    }

    void onClose(Runnable action) {
        onClose = action;
    }

    boolean isOpen() {
        return !share.closed.get();
    }

    /** Returns whether this call closed it. */
    boolean close(View view) {
        if (!share.close()) {
            return false;
        }
        parent = null;
        try {
            if (view.block.isInStore()) {
                declareOwnStream(view);
            }
        } finally {
            view.block.leave(offset + size);
            view.block.release(view.pool, Block.SLICE);
            Runnable action = onClose;
            if (action != null) {
                action.run();
            }
        }
        return true;
    }

    /**
     * A graph holds a block that is freed during its capture. This does the same for one that is left to a store. A
     * stream that is not registered may be gone, and cannot be asked.
     */
    static void declareOwnStream(View view) {
        long token = view.stream().tokenIn(view.pool);
        if (token < 0 && view.stream().exists()) {
            try {
                view.pool.core().useOn(view.block.address, token);
            } catch (IllegalStateException | IllegalArgumentException | GpuDriverException e) {
                // The registration, the pool or the context has ended, and no capture goes on in it.
                return;
            }
        }
    }

    /** It watches its own buffer, so that no other buffer of the block can hide a leak. */
    private static final class Share extends LeakDetector.Entry {
        private final Block block;
        private final long end;
        private final boolean isStored;
        private final AtomicBoolean closed = new AtomicBoolean();

        Share(View view, Block block, long end, boolean isStored) {
            super(view);
            this.block = block;
            this.end = end;
            this.isStored = isStored;
            if (isStored) {
                block.countStoreView(1);
            }
        }

        boolean close() {
            if (closed.getAndSet(true)) {
                return false;
            }
            unlist();
            if (isStored) {
                block.countStoreView(-1);
            }
            return true;
        }

        @Override
        void collected(@Nullable BufferPool pool, LeakDetector leaks) {
            if (close() && (isStored || block.reportLeak(pool, leaks, true))) {
                block.leave(end);
                block.release(pool, leaks.core, Block.SLICE);
            }
        }
    }
}
