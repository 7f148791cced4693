package io.lazyfree.internal.jni;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;

/**
 * A pool's native staging memory and its transfers in flight, and the only class that knows their handle. As in
 * {@link NativePool}, every call is followed by a reachability fence. Callers keep the buffers pinned.
 */
public final class NativeTransfers {
    private final long handle;

    public NativeTransfers(NativePool pool) {
        handle = pool.createTransfers();
        NativeCleaner.dispose(this, NativeCleaner.Kind.TRANSFERS, handle);
    }

    /** A range of a block. */
    public interface Range {
        /** Those of the block's pool. */
        NativeTransfers transfers();

        long blockAddress();

        /** Where it starts in the block. */
        long offset();

        long size();

        /** The token of its stream, if that is not the one that the block was allocated on. */
        long otherStream();
    }

    public void copyArray(Range range, long offset, Object array, char element, int index, int count,
            boolean toDevice) {
        Native.nameThread();
        Native.copyArray(handle, range.blockAddress(), range.offset() + offset, range.otherStream(), array, element,
                index, count, toDevice);
        Reference.reachabilityFence(this);
    }

    public void copyBuffer(Range range, long offset, ByteBuffer host, int position, int length, boolean toDevice) {
        Native.nameThread();
        Native.copyBuffer(handle, range.blockAddress(), range.offset() + offset, range.otherStream(), host, position,
                length, toDevice);
        Reference.reachabilityFence(this);
    }

    public void copyAddress(Range range, long offset, long host, long length, boolean toDevice) {
        Native.nameThread();
        Native.copyAddress(
                handle, range.blockAddress(), range.offset() + offset, range.otherStream(), host, length, toDevice);
        Reference.reachabilityFence(this);
    }

    /** Returns a ticket. The owner is the transfers of the pool that knows the stream. */
    public long queueFill(NativeTransfers owner, long stream, Range target, byte value) {
        Native.nameThread();
        long ticket = Native.queueFill(owner.handle, stream,
                handle, target.blockAddress(), target.offset(), target.otherStream(), value, target.size());
        Reference.reachabilityFence(owner);
        Reference.reachabilityFence(this);
        return ticket;
    }

    public long queueCopy(NativeTransfers owner, long stream, Range target, Range source) {
        NativeTransfers from = source.transfers();
        Native.nameThread();
        long ticket = Native.queueCopy(owner.handle, stream,
                handle, target.blockAddress(), target.offset(), target.otherStream(),
                from.handle, source.blockAddress(), source.offset(), source.otherStream(), source.size());
        Reference.reachabilityFence(owner);
        Reference.reachabilityFence(from);
        Reference.reachabilityFence(this);
        return ticket;
    }

    public boolean isDone(long ticket) {
        boolean done = Native.isDone(handle, ticket);
        Reference.reachabilityFence(this);
        return done;
    }

    public void await(long ticket) {
        Native.await(handle, ticket);
        Reference.reachabilityFence(this);
    }

    public void awaitOn(long ticket, NativeTransfers owner, long stream) {
        Native.nameThread();
        Native.awaitOn(handle, ticket, owner.handle, stream);
        Reference.reachabilityFence(owner);
        Reference.reachabilityFence(this);
    }

    public void followUses(long address, long stream) {
        Native.nameThread();
        Native.followUses(handle, address, stream);
        Reference.reachabilityFence(this);
    }

    /** Makes a block's reuse wait for the whole device. */
    public void useAnywhere(long address) {
        Native.useAnywhere(handle, address);
        Reference.reachabilityFence(this);
    }

    public ByteBuffer view(Range range, long[] lease) {
        ByteBuffer view = Native.viewCreate(handle, range.blockAddress(), range.offset(), (int) range.size(), lease);
        Reference.reachabilityFence(this);
        return view;
    }

    public void close() {
        Native.transfersClose(handle);
        Reference.reachabilityFence(this);
    }
}
