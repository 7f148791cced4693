package io.lazyfree.internal.buffers;

import io.lazyfree.internal.observe.Warnings;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Puts a pool to sleep and wakes it, inside its guard. */
public final class Sleep {
    private final BufferPool pool;
    private volatile @Nullable Consumer<Runnable> guard;

    Sleep(BufferPool pool) {
        this.pool = pool;
    }

    /** The guard runs what it is given once, on the calling thread, while no other work can reach the GPU. */
    public void setGuard(Consumer<Runnable> guard) {
        this.guard = guard;
    }

    public void set(boolean asleep) {
        pool.open().requireSleep();
        guarded(() -> pool.core().setAsleep(asleep));
    }

    void guarded(Runnable swap) {
        Consumer<Runnable> around = guard;
        try {
            if (around == null) {
                swap.run();
            } else {
                around.accept(swap);
            }
        } finally {
            Warnings.passOnNativeLog();
        }
        // What the device had no room for may fit on the host, and the other way round.
        pool.tellTasks(TaskHooks::freed);
    }
}
