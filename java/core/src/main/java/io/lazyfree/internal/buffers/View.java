package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativeTransfers;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A block, or a range of one. It has a share in the block until it is closed. It is thread-safe. */
public final class View implements NativeTransfers.Range, AutoCloseable {
    final BufferPool pool;
    final Block block;
    /** Only that scope changes it. */
    Scope.@Nullable Member member;

    private final StreamRef stream;
    /** Null in the view that the block was allocated as. That one is kept small, and the block knows the rest. */
    private final @Nullable Part part;

    /** The caller adds the block to the leak detector. */
    View(BufferPool pool, long address, long size, StreamRef stream, Tag tag, @Nullable Payer payer) {
        this.pool = pool;
        this.stream = stream;
        this.part = null;
        this.block = new Block(this, address, size, tag, payer);
    }

    private View(View parent, long offset, long size, StreamRef stream, Part.Role role) {
        this.pool = parent.pool;
        this.stream = stream;
        this.block = parent.block;
        StreamRef home = parent.part == null ? parent.stream : parent.part.home;
        this.part = new Part(this, parent, parent.offset() + offset, size, home, role);
    }

    public BufferPool pool() {
        return pool;
    }

    public long address() {
        requireOpen();
        return size() == 0 ? 0 : block.address + offset();
    }

    @Override
    public long size() {
        return part == null ? block.size : part.size;
    }

    public StreamRef stream() {
        return stream;
    }

    public Tag tag() {
        return block.tag;
    }

    @Override
    public long blockAddress() {
        return block.address;
    }

    public long blockSize() {
        return block.size;
    }

    public @Nullable Payer payer() {
        return block.payer;
    }

    /** The block's open views and copies in progress. Its host views count as one, until they are collected. */
    public int blockViews() {
        return block.views();
    }

    /** Whether a graph holds the block of an open view that is not empty, or would if it were freed now. */
    public boolean isHeld() {
        return pool.core().isHeld(block.address);
    }

    /** It belongs to this one's scope, if that has one. */
    public View slice(long offset, long length) {
        Scope owner = Scope.of(this);
        View slice = view(offset, length, stream, Part.Role.SLICE);
        return owner == null ? slice : owner.adopt(slice);
    }

    /** A view of the same range for a store to hand out. It is in no scope, and has this stream as its own. */
    public View acquired(StreamRef own, boolean readOnly) {
        return view(0, size(), own, readOnly ? Part.Role.ACQUIRED_READ_ONLY : Part.Role.ACQUIRED);
    }

    /** Gives a view from {@link #acquired} an action to run when it is closed. */
    public void onClose(Runnable action) {
        Objects.requireNonNull(part).onClose(action);
    }

    /** A view of the same range, for a store that shows it to nobody. It closes itself if it is collected. */
    public View stored() {
        return view(0, size(), stream, Part.Role.STORED);
    }

    /** Like {@link #stored}, but it closes this one, and throws if that was not open. */
    public View takeOver() {
        View heir = stored();
        if (!closeOnce()) {
            heir.close();
            throw Block.closed();
        }
        Part.declareOwnStream(heir);
        return heir;
    }

    /**
     * Asks for a call, with no lock held, whenever the block has one view left. It refers to the listener weakly.
     * Returns false if a store has the block already.
     */
    public boolean enterStore(Runnable onLastView) {
        return block.enterStore(onLastView);
    }

    public void leaveStore() {
        block.leaveStore();
    }

    public void useOn(StreamRef other) {
        pin();
        try {
            pool.core().useOn(block.address, other.tokenIn(pool));
        } finally {
            unpin();
        }
    }

    /** From now on, the whole device stands in for the streams that are declared for the block. */
    public void useAnywhere() {
        whilePinned(() -> pool.transfers().useAnywhere(block.address));
    }

    /**
     * Declares a stream, and puts it behind the work queued on the block's stream and on all that are declared for
     * it. The whole device stands in for a stream that is not registered.
     */
    public void followUses(StreamRef follower) {
        whilePinned(() -> pool.transfers().followUses(block.address, follower.tokenIn(pool)));
    }

    /** Blocks until the work that {@link #followUses} would follow has finished. */
    public void awaitUses() {
        whilePinned(() -> pool.transfers().followUses(block.address, Native.NO_STREAM));
    }

    /** The caller has checked that the size is an {@code int}. */
    public ByteBuffer hostView() {
        pin();
        try {
            ByteBuffer bytes = size() == 0 ? ByteBuffer.allocateDirect(0) : pool.views().open(this);
            return (isReadOnly() ? bytes.asReadOnlyBuffer() : bytes).order(ByteOrder.nativeOrder());
        } finally {
            unpin();
        }
    }

    /** Keeps the block from being freed or spilled meanwhile. */
    public void whilePinned(Runnable work) {
        pin();
        try {
            work.run();
        } finally {
            unpin();
        }
    }

    private View view(long start, long length, StreamRef own, Part.Role role) {
        Copies.requireRange(this, start, length);
        retain(Block.SLICE, offset() + start, length);
        View view = new View(this, start, length, own, role);
        Reference.reachabilityFence(this);
        return view;
    }

    @Override
    public long offset() {
        return part == null ? 0 : part.offset;
    }

    @Override
    public long otherStream() {
        return part == null || stream == part.home ? Native.NO_STREAM : stream.token;
    }

    @Override
    public NativeTransfers transfers() {
        return pool.transfers();
    }

    boolean isReadOnly() {
        return part != null && part.isReadOnly;
    }

    void pin() {
        retain(Block.COPY, pinnedEnd(), 0);
    }

    /** Nothing is copied through the first view of a growable block, which is pinned to be resized. */
    private long pinnedEnd() {
        return part == null ? 0 : part.offset + part.size;
    }

    private void retain(long share, long start, long length) {
        requireOpen();
        block.retain(share);
        try {
            block.enter(start, length);
        } catch (IndexOutOfBoundsException shrunk) {
            block.release(pool, share);
            throw isOpen() ? shrunk : Block.closed();
        }
        // If it has closed in between, a store may have found the block idle, and be moving it.
        if (!isOpen()) {
            block.leave(start + length);
            block.release(pool, share);
            throw Block.closed();
        }
    }

    void unpin() {
        block.leave(pinnedEnd());
        block.release(pool, Block.COPY);
        // Otherwise a buffer could be reported as never closed while it is in use.
        Reference.reachabilityFence(this);
    }

    public boolean isOpen() {
        return part == null ? block.isFirstOpen() : part.isOpen();
    }

    public void requireOpen() {
        if (!isOpen()) {
            throw Block.closed();
        }
        pool.open();
    }

    @Override
    public void close() {
        closeOnce();
    }

    /** Returns whether this call closed it. */
    private boolean closeOnce() {
        boolean wasOpen = part == null ? block.closeFirst(pool) : part.close(this);
        Reference.reachabilityFence(this);
        return wasOpen;
    }
}
