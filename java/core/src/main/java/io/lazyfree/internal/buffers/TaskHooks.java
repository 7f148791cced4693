package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.BlockRequest;
import java.util.function.Supplier;

/** What a pool tells its tasks, and asks of them. */
public interface TaskHooks {
    /** Whether the calling thread is in a task of this pool. */
    boolean isInTask();

    /**
     * Has the calling thread's task wait until the retry no longer throws {@link NoRoom}, or throws why it stopped.
     * Native code cannot pass that exception on to the task's work.
     */
    long await(BlockRequest request, NoRoom refusal, Supplier<Long> retry, boolean forNativeCode);

    /** Records a failure that is about to be thrown: now, or once it is known that no split will rescue it. */
    void deliver(Failure failure);

    /** A thread that may be {@linkplain AllocationListeners#watchThread watched} took a block from the pool. */
    void took();

    /** A block was freed while frees were {@linkplain AllocationListeners#watchFrees watched}. */
    void freed();

    /** A capture scope has ended its capture, or has let its memory go. */
    void captureEnded();

    void poolClosed();

    /** What the budgets add to a report of no memory, which may be nothing. */
    String usage();
}
