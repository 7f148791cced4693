package io.lazyfree;

/**
 * Judges whether spilling is getting one allocation anywhere. Each sign of progress can be seen only finitely
 * often, whatever handlers and other threads do, so the retries end.
 */
final class SpillProgress {
    /** How often other threads may take what a handler has freed. Of 16 equal rivals, one in 15 million loses so. */
    private static final int LOST_RACES = 256;

    private long leastNeeded;
    private long leastLive;
    /** A handler that frees more often than there were blocks is only chasing another thread's allocations. */
    private long credit;
    private long freedByHandler;

    SpillProgress(Shortage shortage, Figures stats) {
        leastNeeded = shortage.neededBytes();
        leastLive = stats.get("liveBytes");
        credit = stats.get("allocations") - stats.get("frees") + LOST_RACES;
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
        return closer || freedByHandler > 0 && credit-- > 0;
    }

    /** Whether less is live than ever before, as when a handler has another thread do its freeing. */
    boolean liveBytesFell(Figures stats) {
        long before = leastLive;
        leastLive = Math.min(leastLive, stats.get("liveBytes"));
        return leastLive < before;
    }
}
