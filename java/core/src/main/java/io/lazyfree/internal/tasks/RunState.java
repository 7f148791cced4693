package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.jni.BlockRequest;
import org.jspecify.annotations.Nullable;

/** What one call of {@code run} has been through. The arbiter's lock guards it while one of its tasks is open. */
final class RunState {
    /** Its place among the tasks, or 0 before the first. It keeps that through rollbacks and splits. */
    long age;
    long waitedNanos;
    /** Whether a lack of room may still lead to smaller parts. */
    boolean maySplit;
    /** The function that splits is running, in place of the work. */
    boolean isSplitting;
    /** How often the part has given way although it was the older. */
    int yields;
    /** The stall that the part was given up for. It goes on when the work asks again. */
    @Nullable Stall stall;
    @Nullable Backoff backoff;

    /**
     * Work that was rolled back would only take the memory again, so it lets another task finish first.
     *
     * @param account where it gave way
     * @param finished that account's count of finished tasks at the time
     * @param nanos the longest that it waits for the next one
     * @param wanted its last request, for a report
     * @param refusal what that met
     */
    record Backoff(Account account, long finished, long nanos, BlockRequest wanted, @Nullable NoRoom refusal) {}

    void beginPart(boolean hasSplitFunction) {
        maySplit = hasSplitFunction;
        yields = 0;
        stall = null;
    }
}
