package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.internal.buffers.Bridge;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;

/** Follows the views of one block as they close, for the budget that it counts against and the store that has it. */
final class Block implements IntConsumer {
    final @Nullable Charge charge;

    private final Arbiter arbiter;
    private final AtomicReference<@Nullable Runnable> store = new AtomicReference<>();

    Block(Arbiter arbiter, @Nullable Charge charge) {
        this.arbiter = arbiter;
        this.charge = charge;
    }

    /** Null for a block that came straight from the pool, and has never been in a store. */
    static @Nullable Block of(DeviceBuffer view) {
        return Bridge.get().watcher(view) instanceof Block block ? block : null;
    }

    /** Two threads may bring two views of one block, and must get the same answer. */
    static synchronized Block adopt(DeviceBuffer view, Arbiter arbiter) {
        Block block = of(view);
        if (block == null) {
            block = new Block(arbiter, null);
            Bridge.get().watch(view, block);
        }
        return block;
    }

    /** Asks for a call whenever one view is left. It returns false if a store has the block already. */
    boolean enterStore(Runnable onLastView) {
        return store.compareAndSet(null, onLastView);
    }

    void leaveStore() {
        store.set(null);
    }

    @Override
    public void accept(int viewsLeft) {
        Runnable onLastView = store.get();
        if (viewsLeft == 1 && onLastView != null) {
            onLastView.run();
        } else if (viewsLeft == 0 && charge != null) {
            arbiter.refund(charge, true);
        }
    }
}
