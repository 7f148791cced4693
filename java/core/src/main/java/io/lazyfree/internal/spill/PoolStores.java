package io.lazyfree.internal.spill;

import io.lazyfree.SpillHandler;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.SpillHandlers;
import io.lazyfree.internal.jni.NativeCleaner;
import io.lazyfree.internal.observe.Warnings;
import io.lazyfree.internal.tasks.Account;
import io.lazyfree.internal.tasks.BudgetSpiller;
import io.lazyfree.internal.tasks.PoolTasks;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;

/** All the stores of one pool, as its one spill handler for them. */
public final class PoolStores implements SpillHandlers.PerRequest, BudgetSpiller {
    private final BufferPool pool;
    private final List<Member> members = new CopyOnWriteArrayList<>();
    private final AtomicLong spillsSincePlan = new AtomicLong();

    public PoolStores(BufferPool pool) {
        this.pool = pool;
    }

    BufferPool pool() {
        return pool;
    }

    synchronized Member add(Store store, HostMemory host) {
        Member member = new Member(store, host);
        if (members.isEmpty()) {
            pool.handlers().add(this);
        }
        members.add(member);
        return member;
    }

    private synchronized boolean remove(Member member) {
        boolean removed = members.remove(member);
        if (members.isEmpty()) {
            pool.handlers().remove(this);
        }
        return removed;
    }

    @Override
    public SpillHandler forRequest(long bytes) {
        Eviction eviction = new Eviction(pool, PoolTasks.of(pool).root(), Account.occupied(bytes), spillsSincePlan);
        return needed -> spill(eviction, needed);
    }

    @Override
    public boolean spill(Account account, long bytesNeeded) {
        return spill(new Eviction(pool, account, bytesNeeded, spillsSincePlan), bytesNeeded);
    }

    private boolean spill(Eviction eviction, long bytesNeeded) {
        List<Store> stores = new ArrayList<>();
        boolean anyWasDropped = false;
        for (Member member : members) {
            Store store = member.store.get();
            if (store == null) {
                member.run();
                anyWasDropped = true;
            } else {
                stores.add(store);
            }
        }
        try {
            return anyWasDropped || eviction.spill(stores, bytesNeeded);
        } finally {
            Reference.reachabilityFence(stores);
        }
    }

    /**
     * It refers to its store weakly, so that one which was dropped with all its spillable buffers is collected. The
     * store's blocks and files then free themselves, and this does the rest.
     */
    final class Member extends NativeCleaner.Watch {
        private final Reference<Store> store;
        private final HostMemory host;

        private Member(Store store, HostMemory host) {
            super(store);
            this.store = new WeakReference<>(store);
            this.host = host;
        }

        /** Returns whether this call took it out of the pool. */
        boolean leave() {
            return remove(this);
        }

        /** The blocks go first, so that a request which finds no handler finds their memory. */
        @Override
        public void run() {
            pool.freeCollected();
            if (leave()) {
                String text = pool.name() + ": a SpillStore was never closed, and is closed now";
                Warnings.log(pool.name(), Warnings.Kind.DROPPED_STORE, text, null);
                host.close();
            }
        }
    }
}
