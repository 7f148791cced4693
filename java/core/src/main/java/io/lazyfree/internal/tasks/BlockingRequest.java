package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.jni.BlockRequest;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A request that its own thread waits for. It holds no monitor meanwhile, and lets a ForkJoinPool compensate. */
final class BlockingRequest<T extends @Nullable Object> extends Request<T> implements ForkJoinPool.ManagedBlocker {
    private final Thread thread = Thread.currentThread();

    BlockingRequest(PoolTasks owner, Task task, Account account, BlockRequest wanted, Supplier<T> once) {
        super(owner, task, Task.innermostOnStack(), account, wanted, once);
    }

    /** Tries until it is served. The caller may have had a refusal already. */
    T obtain(@Nullable NoRoom earlier) {
        for (boolean served = advance(earlier); !served; served = advance(null)) {
            try {
                sleep();
                if (Thread.interrupted()) {
                    throw new InterruptedException();
                }
            } catch (InterruptedException e) {
                thread.interrupt();
                CancellationException cancelled = new CancellationException("interrupted while waiting for GPU memory");
                cancelled.initCause(e);
                Arbiter.cancel(this, cancelled);
            }
        }
        return result();
    }

    private void sleep() throws InterruptedException {
        try {
            ForkJoinPool.managedBlock(this);
        } catch (RejectedExecutionException noMoreWorkers) {
            block();
        }
    }

    @Override
    public boolean block() {
        while (!isReleasable()) {
            LockSupport.park(this);
        }
        return true;
    }

    @Override
    public boolean isReleasable() {
        return !isAsleep() || thread.isInterrupted();
    }

    @Override
    boolean isBlocking() {
        return true;
    }

    @Override
    void resume() {
        LockSupport.unpark(thread);
    }
}
