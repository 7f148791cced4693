package io.lazyfree.internal.tasks;

/**
 * How long a queue may stall before each step, in nanoseconds.
 *
 * @param pass a newcomer that fits passes the oldest request, and holders that wait asynchronously count as stuck
 * @param giveWay waiting work is rolled back or split, although some holder is not waiting. In the pool's queue,
 *     passing pauses after twice this time
 * @param warn the stall is logged
 * @param outsideTasks the oldest request fails, if only memory outside tasks is in its way
 * @param behindTask it fails although an open task is in its way
 */
public record Timeouts(long pass, long giveWay, long warn, long outsideTasks, long behindTask) {
    private static final long SECOND = 1_000_000_000;

    public static final Timeouts USUAL = new Timeouts(SECOND, 2 * SECOND, 10 * SECOND, 30 * SECOND, 300 * SECOND);
}
