package io.lazyfree.internal.tasks;

/** A spill handler that knows which budget each of its buffers counts against. */
public interface BudgetSpiller {
    /** Spills buffers that count against an account, and returns whether that may have more room now. */
    boolean spill(Account account, long bytesNeeded);
}
