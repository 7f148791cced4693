package io.lazyfree.tasks;

import io.lazyfree.internal.tasks.Counters;
import java.time.Duration;

/** The counters of a {@link Budget} at one moment. They include those of its children. */
public final class BudgetStats {
    private final Counters.Reading tasks;

    BudgetStats(Counters.Reading tasks) {
        this.tasks = tasks;
    }

    /** {@return how many requests of tasks are waiting for memory now} */
    public long waiting() {
        return tasks.waiting();
    }

    /** {@return the total time that requests of tasks have waited for memory, including the current waits} */
    public Duration timeWaited() {
        return Duration.ofNanos(tasks.waitedNanos());
    }

    /** {@return how often a task's work was rolled back} */
    public long rollbacks() {
        return tasks.rollbacks();
    }

    /** {@return how often a task's input was split} */
    public long splits() {
        return tasks.splits();
    }

    /** {@return the bytes that spill stores have copied off the device} */
    public long spilledBytes() {
        return tasks.spilledBytes();
    }

    /** {@return the bytes that spill stores have read back, as whole buffers or as ranges} */
    public long restoredBytes() {
        return tasks.restoredBytes();
    }

    @Override
    public String toString() {
        return "BudgetStats[" + tasks + "]";
    }
}
