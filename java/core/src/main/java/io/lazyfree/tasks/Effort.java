package io.lazyfree.tasks;

import org.jspecify.annotations.Nullable;

/**
 * What the attempts of one call of {@link Budget#run} have been through, which decides how the next is treated. The
 * arbiter's lock guards it while an attempt is open.
 */
final class Effort {
    long waitedNanos;
    boolean timedOut;
    /** After a rollback, the account whose line the next attempt rests in, and its {@link Line#finishedAttempts}. */
    @Nullable Account restsIn;
    long restsAt;
    /** The last request that gave up might have fitted, had others not held memory. */
    boolean crowdedOut;
    /** The part cannot be split, so it gives up only when nothing else is left to try. */
    boolean lastChance;
    /** Rolling it back has not been enough, because the task holds memory outside this call. It must split instead. */
    boolean cornered;
    /** How often the part has given way although its task was the oldest. */
    int yields;
}
