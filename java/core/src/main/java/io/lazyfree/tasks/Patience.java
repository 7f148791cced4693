package io.lazyfree.tasks;

import java.time.Duration;

/**
 * How long a line waits for what it cannot see into.
 *
 * @param forOutsiders for memory outside any task, such as a result that its caller is about to close, before a failure
 * @param beforeRollback for tasks whose threads are parked, perhaps on a waiting task's lock, before a rollback
 * @param beforeGivingUp for the same tasks, before a split or a failure
 * @param forSleepers the same, while such a thread sleeps or waits with a time-out, and so will go on by itself
 */
record Patience(Duration forOutsiders, Duration beforeRollback, Duration beforeGivingUp, Duration forSleepers) {
    static final Patience USUAL =
            new Patience(Duration.ofSeconds(1), Duration.ofSeconds(2), Duration.ofSeconds(15), Duration.ofMinutes(10));
}
