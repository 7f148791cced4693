package io.lazyfree.internal.spilling;

import java.util.Map;
import java.util.function.Supplier;

/** The tasks and budgets of one pool, as the pool sees them. */
public interface Contention {
    /** {@return whether the calling thread is a task} */
    boolean isInTask();

    /** Has the calling task wait until the retry no longer throws {@link NoRoom}, or throws the report. */
    long await(Wanted wanted, NoRoom refusal, Supplier<Long> retry);

    /** Records a failure that is about to be thrown: now, or once it is known that no split will rescue it. */
    void deliver(Failure failure);

    /** Tells of a free, or that the pool has closed. */
    void freed();

    /** {@return what the budgets add to a report of no memory, which may be nothing} */
    String usage();

    /** {@return the bytes of each budget that has any, by its path, largest first} */
    Map<String, Long> usedByBudget();
}
