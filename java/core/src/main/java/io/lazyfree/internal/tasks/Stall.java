package io.lazyfree.internal.tasks;

import org.jspecify.annotations.Nullable;

/**
 * For how long the room for one request has reached no new high. Other traffic makes room and takes it again, so
 * that alone is no progress. It outlasts a rollback that the stall itself has caused, but its clock stands still until
 * the work waits again.
 */
final class Stall {
    private static final long UNKNOWN = Long.MIN_VALUE;

    final Account account;

    private long since;
    private long lastTaskBefore = Task.lastNumber();
    private long behindTaskAt;
    private long pausedAt;
    private long bestScore = UNKNOWN;
    private boolean hasLed;
    private boolean letsPass;
    private boolean isDraining;
    /** When passing or draining last began. */
    private long phaseBeganAt;
    private boolean warned;
    /** The stall as it was when passing was last stopped, until those that had passed have gone. */
    private @Nullable Earlier beforeStop;

    private record Earlier(long since, long bestScore, boolean warned) {}

    Stall(Account account, long now) {
        this.account = account;
        this.since = now;
    }

    long since() {
        return since;
    }

    /** The number of the youngest task when the stall began, or went on after a long pause. */
    long lastTaskBefore() {
        return lastTaskBefore;
    }

    /** Takes whether an open task is in the way now, and returns when one last was. */
    long behindTaskAt(boolean isBehindTask, long now) {
        behindTaskAt = isBehindTask ? now : behindTaskAt;
        return behindTaskAt;
    }

    void pause(long now) {
        pausedAt = now;
    }

    /** Work that ran for longer than it had stalled was probably served, so newer tasks may be the cause now. */
    void resume(long now) {
        if (now - pausedAt > pausedAt - since) {
            lastTaskBefore = Task.lastNumber();
        }
        since += now - pausedAt;
        behindTaskAt += now - pausedAt;
    }

    /** The request is the oldest now. It shares the stall of those that were before it. */
    void lead(long queuesLastProgress) {
        if (!hasLed) {
            hasLed = true;
            lastTaskBefore = Task.lastNumber();
            since = Math.max(since, queuesLastProgress);
        }
    }

    /**
     * Takes the queue's present progress score, and returns whether the request has come nearer to fitting.
     *
     * @param onlyPassersAreInTheWay the request would fit without those that have passed it, so no more may
     */
    boolean observe(long score, boolean onlyPassersAreInTheWay, long now) {
        boolean stopsPassing = letsPass && onlyPassersAreInTheWay;
        beforeStop = stopsPassing ? new Earlier(since, bestScore, warned) : beforeStop;
        boolean progress = bestScore != UNKNOWN && score > bestScore || stopsPassing;
        if (progress || bestScore == UNKNOWN) {
            bestScore = score;
        }
        if (progress) {
            since = now;
            lastTaskBefore = Task.lastNumber();
            letsPass = false;
            warned = false;
        }
        return progress;
    }

    /** Ends the wait for those that passed. Unless the score has reached a new high, the earlier stall goes on. */
    void notePassersGone(long score) {
        if (beforeStop != null && score <= beforeStop.bestScore()) {
            since = beforeStop.since();
            bestScore = beforeStop.bestScore();
            warned = beforeStop.warned();
        }
        beforeStop = null;
    }

    boolean letsPass() {
        return letsPass && !isDraining;
    }

    /** Returns whether newcomers may pass from this call on. */
    boolean beginPassing(long now, Timeouts timeouts) {
        boolean begins = !letsPass && now - since >= timeouts.pass();
        if (begins) {
            // Earlier passers count as ordinary holders from now on. Otherwise each pause would restart the stall.
            notePassersGone(bestScore);
            letsPass = true;
            isDraining = false;
            phaseBeganAt = now;
        }
        return begins;
    }

    /**
     * Holds newcomers back at intervals, so that those who have passed can finish. A few bytes of theirs may pin whole
     * pages, which no count of bytes shows. It is no progress, so the stall goes on.
     *
     * @param isFresh the request has just been refused, and nothing has changed since its try began
     */
    void drainAtIntervals(boolean havePassersGone, boolean isFresh, long now, Timeouts timeouts) {
        long lasted = now - phaseBeganAt;
        if (isDraining ? havePassersGone && isFresh || lasted >= timeouts.pass()
                : !havePassersGone && lasted / 2 >= timeouts.giveWay()) {
            isDraining = !isDraining;
            phaseBeganAt = now;
        }
    }

    /** Returns true once for a long stall. */
    boolean takeWarning(long now, Timeouts timeouts) {
        boolean isDue = !warned && now - since >= timeouts.warn();
        warned |= isDue;
        return isDue;
    }
}
