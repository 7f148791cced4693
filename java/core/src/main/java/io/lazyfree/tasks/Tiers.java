package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.tasks.Entry.OnDevice;
import io.lazyfree.tasks.Entry.OnDisk;
import io.lazyfree.tasks.Entry.OnHost;
import io.lazyfree.tasks.Entry.Place;
import java.lang.ref.Reference;
import java.util.List;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** Moves a store's buffers between the device, the host and the disk. A move that fails changes nothing. */
final class Tiers {
    private final Bridge bridge = Bridge.get();
    private final Catalog catalog = new Catalog();
    private final GpuPool pool;
    private final Arbiter arbiter;
    private final HostMemory host;
    private final SpillFiles files;
    private final StoreHandler handler;

    private Tiers(GpuPool pool, HostMemory host, SpillFiles files) {
        this.pool = pool;
        this.arbiter = Arbiter.of(pool);
        this.host = host;
        this.files = files;
        this.handler = new StoreHandler(this, pool, host);
    }

    static Tiers open(GpuPool pool, HostMemory host, SpillFiles files) {
        Tiers tiers = new Tiers(pool, host, files);
        tiers.handler.install();
        return tiers;
    }

    long hostBytes() {
        return host.used();
    }

    long diskBytes() {
        return files.used();
    }

    Entry add(DeviceBuffer buffer) {
        if (bridge.pool(buffer) != pool) {
            throw new IllegalArgumentException("the buffer is not of this store's pool");
        }
        catalog.requireOpen();
        arbiter.requireOpen(arbiter.root());
        if (!bridge.isOpen(buffer)) {
            throw new IllegalStateException("the buffer is closed");
        }
        if (buffer.size() > 0) {
            return file(buffer, buffer);
        }
        // An empty buffer is never moved, so an empty slice would keep its whole block on the device.
        try (buffer) {
            return file(pool.buffer(0, GpuStream.DEFAULT, buffer.tag()), buffer);
        }
    }

    /** Takes a buffer over, to stand for the one that was added. */
    private Entry file(DeviceBuffer buffer, DeviceBuffer added) {
        Block block = Block.adopt(buffer, arbiter);
        Entry entry = new Entry(added, block.charge == null ? arbiter.root() : block.charge.account);
        Runnable onLastView = follow(block, entry);
        OnDevice place;
        try {
            place = new OnDevice(bridge.take(buffer), block, onLastView);
        } catch (RuntimeException e) {
            block.leaveStore();
            throw e;
        }
        if (block.charge != null) {
            arbiter.handOver(block.charge, false);
        }
        if (!catalog.add(entry, place)) {
            free(place);
            catalog.requireOpen();
        }
        arbiter.hint(entry.account);
        return entry;
    }

    private Runnable follow(Block block, Entry entry) {
        Runnable onLastView = () -> {
            if (catalog.touch(entry)) {
                arbiter.hint(entry.account);
            }
        };
        if (!block.enterStore(onLastView)) {
            throw new IllegalArgumentException("the buffer's block is in a spill store already");
        }
        return onLastView;
    }

    DeviceBuffer acquire(Entry entry, @Nullable GpuStream named) {
        arbiter.requireOpen(arbiter.root());
        // An unregistered stream may be gone, so its handle is used only when the caller has just named it.
        boolean anywhere = named == null && bridge.isRaw(entry.stream);
        GpuStream stream = named != null ? named : bridge.isClosed(entry.stream) ? GpuStream.DEFAULT : entry.stream;
        Attempt attempt = entry.size == 0 ? null : arbiter.current();
        Account account = entry.account.nearestOpen();
        GpuStream home = anywhere ? GpuStream.DEFAULT : stream;
        Supplier<DeviceBuffer> room = arbiter.allocator().tries(account, null, entry.size, home, entry.tag);
        DeviceBuffer view = arbiter.obtain(attempt, account, arbiter.allocator().wanted(entry.size, home, entry.tag),
                () -> tryAcquire(entry, stream, room));
        try {
            if (attempt != null) {
                arbiter.lend(attempt);
            }
            if (anywhere) {
                bridge.awaitUses(view);
                bridge.useAnywhere(view);
            } else {
                bridge.followUses(view, stream);
                if (stream != GpuStream.DEFAULT) {
                    // A graph that is being captured there holds the block from now on.
                    view.useOn(stream);
                }
            }
            return view;
        } catch (Throwable e) {
            view.close();
            throw e;
        } finally {
            // Its host memory goes once it is collected.
            Reference.reachabilityFence(this);
        }
    }

    private DeviceBuffer tryAcquire(Entry entry, GpuStream stream, Supplier<DeviceBuffer> room) {
        DeviceBuffer view = catalog.viewOrWant(entry, stream, !bridge.spiller(pool).isInHandler());
        if (view != null) {
            return view;
        }
        try (DeviceBuffer target = room.get()) {
            view = catalog.claim(entry, stream);
            if (view != null) {
                return view;
            }
            move(entry, from -> restore(entry, from, target));
            // Until the target closes, it is the holder that keeps the buffer from being spilled again.
            return bridge.view(target, stream);
        } finally {
            catalog.stopWanting(entry);
        }
    }

    private Place restore(Entry entry, Place from, DeviceBuffer target) {
        if (from instanceof OnHost onHost) {
            target.copyFrom(onHost.buffer()).await();
        } else {
            files.read((OnDisk) from, target);
        }
        Block block = Block.adopt(target, arbiter);
        return new OnDevice(bridge.storeView(target), block, follow(block, entry));
    }

    /** Spills buffers that count against an account, and returns whether that has more room now. */
    boolean spill(Account account, long bytesNeeded) {
        long freed = 0;
        while (freed < bytesNeeded) {
            Entry victim = catalog.claimOnDevice(account);
            if (victim == null) {
                return freed > 0 || catalog.awaitDeparture(account);
            }
            move(victim, from -> evict(((OnDevice) from).buffer()));
            freed += victim.size;
        }
        return true;
    }

    private Place evict(DeviceBuffer buffer) {
        DeviceBuffer copy = roomOnHost(buffer.size());
        if (copy == null) {
            bridge.awaitUses(buffer);
            return files.write(buffer);
        }
        try {
            queueCopy(buffer, copy);
            return new OnHost(copy);
        } catch (Throwable e) {
            host.giveBack(copy);
            throw e;
        }
    }

    /**
     * Nobody waits for the copy: the reuse of the block and any reading of the copy are ordered behind it. So the next
     * spill is prepared meanwhile, and the link stays busy.
     */
    private void queueCopy(DeviceBuffer buffer, DeviceBuffer copy) {
        GpuStream own = buffer.stream();
        if (own == GpuStream.DEFAULT || bridge.isRaw(own) || bridge.isClosed(own)) {
            queueCopy(buffer, copy, GpuStream.DEFAULT);
            return;
        }
        try {
            queueCopy(buffer, copy, own);
        } catch (IllegalStateException | IllegalArgumentException e) {
            // The stream's owner, who knows nothing of this spill, may just have ended its registration.
            queueCopy(buffer, copy, GpuStream.DEFAULT);
        }
    }

    private void queueCopy(DeviceBuffer buffer, DeviceBuffer copy, GpuStream stream) {
        bridge.followUses(buffer, stream);
        // This throws if a capture that has just begun took the copy in, which then moves nothing.
        copy.copyFrom(buffer, stream).isDone();
    }

    /** Null if the buffer must go straight to disk. */
    private @Nullable DeviceBuffer roomOnHost(long bytes) {
        while (host.couldHold(bytes)) {
            DeviceBuffer room = host.take(bytes);
            Entry victim = room == null ? catalog.claimOnHost() : null;
            if (victim == null) {
                return room;
            }
            move(victim, from -> files.write(((OnHost) from).buffer()));
        }
        return null;
    }

    /** Moves an entry that the caller has claimed, and ends the claim whatever happens. */
    private void move(Entry entry, UnaryOperator<Place> copy) {
        Place from = Objects.requireNonNull(entry.place);
        Place current = from;
        try {
            current = copy.apply(from);
            free(from);
        } finally {
            catalog.finishMove(entry, current);
        }
    }

    private void free(Place place) {
        if (place instanceof OnDevice onDevice) {
            onDevice.block().leaveStore();
            onDevice.buffer().close();
        } else if (place instanceof OnHost onHost) {
            host.giveBack(onHost.buffer());
        } else {
            files.delete((OnDisk) place);
        }
    }

    void remove(Entry entry) {
        Place place = catalog.remove(entry);
        if (place != null) {
            free(place);
        }
    }

    void close() {
        List<Entry> entries = catalog.close();
        if (entries == null) {
            return;
        }
        handler.remove();
        RuntimeException failure = null;
        for (Entry entry : entries) {
            try {
                remove(entry);
            } catch (RuntimeException e) {
                failure = failure == null ? e : failure;
            }
        }
        host.close();
        if (failure != null) {
            throw failure;
        }
    }
}
