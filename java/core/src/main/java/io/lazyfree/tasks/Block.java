package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.internal.buffers.Bridge;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;

/** Follows the views of one block as they close, for the budget that it counts against and the store that has it. */
final class Block implements IntConsumer {
    final @Nullable Charge charge;

    private final Arbiter arbiter;
    /** Weak, or the pool would keep a store that was dropped. */
    private volatile @Nullable Reference<Runnable> store;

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
    synchronized boolean enterStore(Runnable onLastView) {
        if (listener() != null) {
            return false;
        }
        store = new WeakReference<>(onLastView);
        return true;
    }

    private @Nullable Runnable listener() {
        Reference<Runnable> present = store;
        return present == null ? null : present.get();
    }

    void leaveStore() {
        store = null;
    }

    @Override
    public void accept(int viewsLeft) {
        Runnable onLastView = listener();
        if (viewsLeft == 1 && onLastView != null) {
            onLastView.run();
        } else if (viewsLeft == 0 && charge != null) {
            arbiter.refund(charge, true);
        }
    }
}
