package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.jni.BlockRequest;
import org.jspecify.annotations.Nullable;

/** What one call of {@code run} has been through. The arbiter's lock guards it while one of its tasks is open. */
final class RunState {
    /** Its place among the tasks, or 0 before the first. It keeps that through rollbacks and splits. */
    long age;
    /** Whether a lack of room may still lead to smaller parts. */
    boolean maySplit;
    /** The function that splits is running, in place of the work. */
    boolean isSplitting;
    /** How often the part has given way although it was the older. */
    int yields;
    @Nullable Backoff backoff;

    /** The stall that the part was given up for, and what the work would have held had that request been served. */
    private @Nullable Stall stall;
    private long stalledBytes;
    /** How many of its requests wait, since when any has, and for how long any had before that. */
    private int waits;
    private long waitingSince;
    private long waitedBefore;
    /** When it was last rolled back as the oldest, the most room that it had then, and its waits since that high. */
    private long rolledBackAt;
    private long mostRoom = Long.MIN_VALUE;
    private long waitedInVain;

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

    /** Returns how long it has waited so far. Waits that overlap count once. */
    long beginWait(long now) {
        waitingSince = waits++ == 0 ? now : waitingSince;
        return waitedBefore + now - waitingSince;
    }

    void endWait(long now) {
        waitedBefore += --waits == 0 ? now - waitingSince : 0;
    }

    /**
     * Keeps a request's stall through a rollback. A brief one does not replace one from a later point of the work. A
     * long one does, since the work may never come so far again.
     */
    void pauseStall(Request<?> request, long now) {
        Account account = request.stall().account;
        long bytes = request.totalIn(account);
        if (stall == null || stall.account != account || bytes >= stalledBytes
                || now - request.stall().since() >= account.timeouts().giveWay()) {
            stall = request.stall();
            stall.pause(now);
            stalledBytes = bytes;
        }
    }

    /** Null until the work has come as far again. An earlier request would be served, and so end the stall. */
    @Nullable Stall resumeStall(Request<?> request, Account account, long now) {
        Stall paused = stall;
        if (paused == null || paused.account != account || request.totalIn(account) < stalledBytes) {
            return null;
        }
        stall = null;
        paused.resume(now);
        return paused;
    }

    /**
     * Counts a wait that a rollback has ended. Not every stall outlasts one: that of inner work does not, for one. This
     * count does, so work that can never fit fails in the end, whichever way it is rolled back.
     *
     * @param room includes what the work holds, and so is the same at each point of it
     */
    void countWaitInVain(long nanos, long room, long now) {
        waitedInVain = room > mostRoom ? 0 : waitedInVain + Math.min(nanos, now - rolledBackAt);
        mostRoom = Math.max(mostRoom, room);
        rolledBackAt = now;
    }

    long waitedInVain() {
        return waitedInVain;
    }

    void beginPart(boolean hasSplitFunction) {
        maySplit = hasSplitFunction;
        yields = 0;
        stall = null;
        mostRoom = Long.MIN_VALUE;
        waitedInVain = 0;
    }
}
