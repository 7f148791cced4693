package io.lazyfree;

/**
 * Judges whether spilling is getting one allocation anywhere. Each sign of progress can be seen only finitely
 * often, whatever handlers and other threads do, so the retries end.
 */
final class SpillProgress {
    /** How often other threads may take what a handler has freed. Of 16 equal rivals, one in 15 million loses so. */
    private static final int LOST_RACES = 256;
    private static final long UNKNOWN = -1;

    /** Its counters are read only when a handler's own doings say nothing, since that visits every stream. */
    private final NativePool pool;
    private long leastNeeded;
    private long leastLive = UNKNOWN;
    private long freedByHandler;
    private long roundsWithFrees;
    private long mostRoundsWithFrees = UNKNOWN;

    SpillProgress(NativePool pool, Shortage shortage) {
        this.pool = pool;
        this.leastNeeded = shortage.neededBytes();
    }

    void nextHandler() {
        freedByHandler = 0;
    }

    void countFreed(int blocks) {
        freedByHandler += blocks;
    }

    /** Whether the latest handler freed more blocks than it allocated, or less is needed than ever before. */
    boolean handlerHelped(Shortage now) {
        boolean closer = now.neededBytes() < leastNeeded;
        leastNeeded = Math.min(leastNeeded, now.neededBytes());
        boolean helped = closer || freedByHandler > 0 && mayFreeAgain();
        if (helped) {
            // What this handler freed must not be put down to another.
            leastLive = UNKNOWN;
        }
        return helped;
    }

    /** A handler that frees more often than there were blocks is only chasing another thread's allocations. */
    private boolean mayFreeAgain() {
        if (++roundsWithFrees <= LOST_RACES) {
            return true;
        }
        if (mostRoundsWithFrees == UNKNOWN) {
            Figures stats = pool.stats();
            mostRoundsWithFrees = roundsWithFrees + stats.get("allocations") - stats.get("frees");
        }
        return roundsWithFrees <= mostRoundsWithFrees;
    }

    /** Whether less is live than at any asking since the last help. A handler may have another thread free. */
    boolean liveBytesFell() {
        long live = pool.stats().get("liveBytes");
        boolean fell = live < leastLive;
        if (fell || leastLive == UNKNOWN) {
            leastLive = live;
        }
        return fell;
    }
}
