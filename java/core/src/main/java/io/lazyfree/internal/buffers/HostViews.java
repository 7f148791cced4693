package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativeCleaner;
import io.lazyfree.internal.jni.NativePool;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * One pool's host views. A {@code ByteBuffer} cannot be taken back, so until it is collected it has a share in its
 * block, which keeps the bytes from another buffer, and a lease, which keeps them mapped if the pool closes.
 */
final class HostViews {
    /** Views are too small to make the garbage collector run, so it is run when they hold this much. */
    private static final long LEAST_COLLECTED = 1L << 30;

    private final LeakDetector leaks;
    /** The size of the blocks that have views. */
    private final AtomicLong heldBytes = new AtomicLong();
    private volatile long nextCollection = LEAST_COLLECTED;
    private volatile boolean everUsed;

    HostViews(LeakDetector leaks) {
        this.leaks = leaks;
    }

    /** The caller has a share in the block. */
    ByteBuffer open(View buffer) {
        if (heldBytes.get() > nextCollection) {
            leaks.collectNow();
            nextCollection = Math.max(LEAST_COLLECTED, 2 * heldBytes.get());
        }
        long[] lease = new long[1];
        ByteBuffer view = buffer.pool.transfers().view(buffer, lease);
        everUsed = true;
        if (buffer.block.countHostView(1)) {
            buffer.block.retain(Block.HOST_VIEWS);
            heldBytes.addAndGet(buffer.block.size);
        }
        leaks.add(new Lease(view, buffer.block, lease[0]));
        Reference.reachabilityFence(view);
        return view.order(ByteOrder.nativeOrder());
    }

    boolean everUsed() {
        return everUsed;
    }

    /** Whether collecting garbage might free a block, or let a store spill one. */
    boolean anyLingers() {
        return everUsed && leaks.visitAll(entry -> entry instanceof Lease lease && lease.block.lingers());
    }

    /** Lets go of the blocks, so that a pool which is closing or collected does not take them for leaks. */
    static void giveUpShares(@Nullable BufferPool pool, LeakDetector leaks) {
        leaks.visitAll(entry -> entry instanceof Lease lease && lease.giveUpShare(pool, leaks.core));
    }

    /** Slices, duplicates and typed views of a direct buffer keep that buffer reachable. */
    private final class Lease extends LeakDetector.Entry {
        private final Block block;
        private final AtomicBoolean hasShare = new AtomicBoolean(true);
        private final long handle;
        /** It ends the lease even if this class loader has gone by then. */
        private final Reference<?> cleanup;

        Lease(ByteBuffer view, Block block, long handle) {
            super(view);
            this.block = block;
            this.handle = handle;
            this.cleanup = NativeCleaner.dispose(view, NativeCleaner.Kind.VIEW, handle);
        }

        boolean giveUpShare(@Nullable BufferPool pool, NativePool core) {
            boolean wasLast = hasShare.getAndSet(false) && block.countHostView(-1);
            if (wasLast) {
                heldBytes.addAndGet(-block.size);
                block.release(pool, core, Block.HOST_VIEWS);
            }
            return wasLast;
        }

        @Override
        void collected(@Nullable BufferPool pool, LeakDetector leaks) {
            if (NativeCleaner.revoke(cleanup)) {
                Native.viewDispose(handle);
            }
            giveUpShare(pool, leaks.core);
        }
    }
}
