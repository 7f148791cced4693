package io.lazyfree.internal.spilling;

import java.util.function.Supplier;

/** The tasks and budgets of one pool, as the pool sees them. */
public interface Contention {
    /** In a task, waits until the retry no longer throws {@link NoRoom}. On any other thread, throws the report. */
    long await(long bytes, NoRoom refusal, Supplier<Long> retry);

    /** Tells of a free, or that the pool has closed. */
    void freed();

    /** {@return what the budgets add to a report of no memory, which may be nothing} */
    String usage();
}
