package io.lazyfree.tasks;

import io.lazyfree.GpuPool;
import io.lazyfree.SpillHandler;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.internal.jni.NativeCleaner;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * What a pool has of a store. It refers to the store weakly, so that one which was dropped with all its
 * {@link Spillable}s is collected. The store's blocks and files then free themselves, and this does the rest.
 */
final class StoreHandler extends NativeCleaner.Watch implements SpillHandler {
    private final Reference<Tiers> store;
    private final GpuPool pool;
    private final Arbiter arbiter;
    private final HostMemory host;
    private final AtomicBoolean removed = new AtomicBoolean();

    StoreHandler(Tiers store, GpuPool pool, HostMemory host) {
        super(store);
        this.store = new WeakReference<>(store);
        this.pool = pool;
        this.arbiter = Arbiter.of(pool);
        this.host = host;
    }

    void install() {
        pool.addSpillHandler(this);
        arbiter.allocator().addStore(this);
    }

    /** Returns whether this call took it out of the pool. */
    boolean remove() {
        pool.removeSpillHandler(this);
        arbiter.allocator().removeStore(this);
        return !removed.getAndSet(true);
    }

    @Override
    public boolean spill(long bytesNeeded) {
        return spill(arbiter.root(), bytesNeeded);
    }

    /** Spills buffers that count against an account, and returns whether that may have more room now. */
    boolean spill(Account account, long bytesNeeded) {
        Tiers tiers = store.get();
        if (tiers == null) {
            run();
            return true;
        }
        try {
            return tiers.spill(account, bytesNeeded);
        } finally {
            Reference.reachabilityFence(tiers);
        }
    }

    /** The blocks go first, so that a request which finds no handler finds their memory. */
    @Override
    public void run() {
        Bridge.get().freeCollected(pool);
        if (remove()) {
            Bridge.get().reportDroppedStore(pool);
            host.close();
        }
    }
}
