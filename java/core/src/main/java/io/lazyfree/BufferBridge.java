package io.lazyfree;

import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.internal.spilling.Spilling;
import io.lazyfree.internal.spilling.UnnamedFile;
import java.io.IOException;
import java.nio.file.Path;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;

/** This package's end of the {@link Bridge}. */
final class BufferBridge extends Bridge {
    private static final long GRANULE = 2 << 20;

    @Override
    public BufferScope scope(GpuPool pool, GpuStream stream, ScopeOwner owner) {
        return new BufferScope(pool, stream, owner);
    }

    @Override
    public void watch(DeviceBuffer view, IntConsumer watcher) {
        view.block.watch(view.pool, watcher);
    }

    @Override
    public @Nullable IntConsumer watcher(DeviceBuffer view) {
        return view.block.watcher(view.pool);
    }

    @Override
    public int views(DeviceBuffer view) {
        return view.block.views();
    }

    @Override
    public boolean isRaw(GpuStream stream) {
        return stream.token > 0;
    }

    @Override
    public void useAnywhere(DeviceBuffer view) {
        view.pin();
        try {
            view.pool.transfers().useAnywhere(view.block.address);
        } finally {
            view.unpin();
        }
    }

    @Override
    public DeviceBuffer view(DeviceBuffer buffer, GpuStream stream) {
        return buffer.view(0, buffer.size(), stream, Part.Role.ACQUIRED);
    }

    @Override
    public DeviceBuffer storeView(DeviceBuffer buffer) {
        return buffer.view(0, buffer.size(), buffer.stream(), Part.Role.STORED);
    }

    @Override
    public DeviceBuffer take(DeviceBuffer buffer) {
        DeviceBuffer heir = storeView(buffer);
        if (!buffer.closeOnce()) {
            heir.close();
            throw Block.closed();
        }
        Part.declareOwnStream(heir);
        return heir;
    }

    @Override
    public boolean isHeld(DeviceBuffer view) {
        return view.pool.core().isHeld(view.block.address);
    }

    @Override
    public void freeCollected(GpuPool pool) {
        pool.leaks().sweep();
    }

    @Override
    public void reportDroppedStore(GpuPool pool) {
        String text = pool.name() + ": a SpillStore was never closed, and is closed now";
        Warnings.log(pool.name(), Warnings.Kind.DROPPED_STORE, text, null);
    }

    @Override
    public UnnamedFile unnamedFile(Path directory) throws IOException {
        return new NativeFile(directory);
    }

    @Override
    public int id(AllocationTag tag) {
        return tag.id;
    }

    @Override
    public @Nullable GpuOutOfMemoryException reenact(
            GpuPoolBuilder options, long capacity, long taken, long[] parts, long size, long stream) {
        Native.load();
        return Native.reenact(options.nativeSettings(), capacity, taken, parts, size, stream);
    }

    @Override
    public boolean isOpen(DeviceBuffer view) {
        return view.isOpen();
    }

    @Override
    public GpuPool pool(DeviceBuffer view) {
        return view.pool;
    }

    @Override
    public boolean isClosed(GpuStream stream) {
        return stream.isClosed();
    }

    @Override
    public void followUses(DeviceBuffer view, GpuStream stream) {
        Copies.followUses(view, stream.tokenIn(view.pool));
    }

    @Override
    public void awaitUses(DeviceBuffer view) {
        Copies.followUses(view, Native.NO_STREAM);
    }

    @Override
    public GpuPool pinnedPool(GpuPool like, long bytes) {
        long size = Math.max(1, Math.addExact(bytes, GRANULE - 1) / GRANULE) * GRANULE;
        GpuPoolBuilder builder = GpuPool.builder().name(like.name() + "-spill")
                .memory(MemoryKind.PINNED_HOST).limit(size).initialSize(size);
        String ordinal = like.core().setting("device");
        if (like.core().setting("simulated") != null) {
            builder.simulated(size).headroom(0);
        } else if (ordinal != null) {
            builder.option("device", ordinal);
        }
        return builder.build();
    }

    @Override
    public Spilling spiller(GpuPool pool) {
        return pool.spiller();
    }

    @Override
    public Path dumpToRecordersFile(GpuPool pool) {
        return pool.open().dump(null);
    }

    @Override
    public void tick(GpuPool pool) {
        pool.open().tick();
    }

    @Override
    public void delayReuse(GpuPoolBuilder builder, boolean delay) {
        builder.delayReuse(delay);
    }
}
