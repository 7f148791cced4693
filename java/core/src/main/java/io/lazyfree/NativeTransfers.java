package io.lazyfree;

import io.lazyfree.internal.jni.NativeCleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;

/**
 * A pool's native staging memory and its transfers in flight, and the only class that knows their handle. As in
 * {@link NativePool}, every call is followed by a reachability fence. Callers keep the buffers pinned.
 */
final class NativeTransfers {
    private final long handle;

    NativeTransfers(NativePool pool) {
        handle = pool.createTransfers();
        NativeCleaner.dispose(this, NativeCleaner.Kind.TRANSFERS, handle);
    }

    void copyArray(DeviceBuffer buffer, long offset, Object array, char element, int index, int count,
            boolean toDevice) {
        Native.nameThread();
        Native.copyArray(handle, buffer.block.address, buffer.offset() + offset, buffer.otherStream(), array, element,
                index, count, toDevice);
        Reference.reachabilityFence(this);
    }

    void copyBuffer(DeviceBuffer buffer, long offset, ByteBuffer host, int position, int length, boolean toDevice) {
        Native.nameThread();
        Native.copyBuffer(handle, buffer.block.address, buffer.offset() + offset, buffer.otherStream(), host, position,
                length, toDevice);
        Reference.reachabilityFence(this);
    }

    void copyAddress(DeviceBuffer buffer, long offset, long host, long length, boolean toDevice) {
        Native.nameThread();
        Native.copyAddress(
                handle, buffer.block.address, buffer.offset() + offset, buffer.otherStream(), host, length, toDevice);
        Reference.reachabilityFence(this);
    }

    Transfer queueFill(DeviceBuffer target, byte value, GpuStream stream) {
        NativeTransfers owner = stream.transfersOr(this);
        Native.nameThread();
        long ticket = Native.queueFill(owner.handle, stream.token,
                handle, target.block.address, target.offset(), target.otherStream(), value, target.size());
        Reference.reachabilityFence(owner);
        return new Transfer(this, ticket);
    }

    Transfer queueCopy(DeviceBuffer target, DeviceBuffer source, GpuStream stream) {
        NativeTransfers owner = stream.transfersOr(this);
        NativeTransfers from = source.pool.transfers();
        Native.nameThread();
        long ticket = Native.queueCopy(owner.handle, stream.token,
                handle, target.block.address, target.offset(), target.otherStream(),
                from.handle, source.block.address, source.offset(), source.otherStream(), source.size());
        Reference.reachabilityFence(owner);
        Reference.reachabilityFence(from);
        return new Transfer(this, ticket);
    }

    boolean isDone(long ticket) {
        boolean done = Native.isDone(handle, ticket);
        Reference.reachabilityFence(this);
        return done;
    }

    void await(long ticket) {
        Native.await(handle, ticket);
        Reference.reachabilityFence(this);
    }

    void awaitOn(long ticket, NativeTransfers owner, long stream) {
        Native.nameThread();
        Native.awaitOn(handle, ticket, owner.handle, stream);
        Reference.reachabilityFence(owner);
        Reference.reachabilityFence(this);
    }

    void followUses(long address, long stream) {
        Native.nameThread();
        Native.followUses(handle, address, stream);
        Reference.reachabilityFence(this);
    }

    /** Makes a block's reuse wait for the whole device. */
    void useAnywhere(long address) {
        Native.useAnywhere(handle, address);
        Reference.reachabilityFence(this);
    }

    ByteBuffer view(DeviceBuffer buffer, long[] lease) {
        ByteBuffer view = Native.viewCreate(handle, buffer.block.address, buffer.offset(), (int) buffer.size(), lease);
        Reference.reachabilityFence(this);
        return view;
    }

    void close() {
        Native.transfersClose(handle);
        Reference.reachabilityFence(this);
        Native.passOnLog();
    }
}
