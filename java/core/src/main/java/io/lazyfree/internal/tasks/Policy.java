package io.lazyfree.internal.tasks;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Chooses who gives way for the oldest request of a queue. In a deadlock, that is the oldest for which the holders can
 * make room. It reads no clock, takes no lock and changes nothing.
 */
final class Policy {
    private Policy() {}

    enum Step {
        WAIT,
        /** Roll the victims back. */
        ROLL_BACK,
        /** Roll back the oldest request's own work, so that a task which cannot be repeated may finish. */
        YIELD,
        /** Split the oldest request's input. */
        SPLIT,
        /** Fail the victims' requests. */
        FAIL_VICTIMS,
        /** Fail the oldest request, which waiting cannot help. */
        FAIL,
        /** Roll back or split all the work that waits in the queue, since a holder may want one of its locks. */
        BREAK_STALL,
        /** Fail the oldest request, which has waited long enough. */
        TIME_OUT
    }

    record Decision<T>(Step step, List<T> victims) {
        Decision(Step step) {
            this(step, List.of());
        }
    }

    /** A task that waits, with the bytes that it would free. They are {@link Long#MAX_VALUE} if nobody knows. */
    record Holder<T>(T task, long bytes) {}

    /**
     * What can be done when every holder waits. The holders are the youngest first, without the request's own.
     *
     * @param neededBytes what must be freed for the oldest request
     * @param repeatable the holders that can be rolled back
     * @param unrepeatable the others
     * @param mayYield whether the request's own work holds memory, and has not given way too often
     * @param maySplit whether its input is not yet known to be indivisible
     * @param isCertain false if a holder waits asynchronously, and so may yet go on by itself
     * @param isHopeless whether nothing outside the waiting tasks could make room
     */
    record Deadlock<T>(long neededBytes, Iterable<Holder<T>> repeatable, Iterable<Holder<T>> unrepeatable,
            boolean mayYield, boolean maySplit, boolean isCertain, boolean isHopeless) {}

    /**
     * A queue at one moment.
     *
     * @param stalledSince when the room for its oldest request last reached a new high
     * @param brokenAt when {@link Step#BREAK_STALL} was last taken
     * @param behindTaskAt when an open task was last in the way, which may be now
     * @param hasMaxWait whether the request has a bound of its own, which replaces the usual ones
     * @param longestStall a bound that applies in any case
     * @param deadlock null while some holder can go on
     */
    record Snapshot<T>(long stalledSince, long brokenAt, long behindTaskAt, boolean hasMaxWait, long longestStall,
            @Nullable Deadlock<T> deadlock) {}

    static <T> Decision<T> decide(Snapshot<T> queue, long now, Timeouts timeouts) {
        long stalled = now - queue.stalledSince();
        if (queue.deadlock() != null) {
            Decision<T> mildest = resolve(queue.deadlock(), queue.deadlock().isCertain() || stalled >= timeouts.pass());
            if (mildest.step() != Step.WAIT) {
                return mildest;
            }
        }
        boolean isTooLong = stalled >= timeouts.behindTask()
                || Math.min(stalled, now - queue.behindTaskAt()) >= timeouts.outsideTasks();
        if (stalled >= queue.longestStall() || isTooLong && !queue.hasMaxWait()) {
            return new Decision<>(Step.TIME_OUT);
        }
        // At doubling intervals, so that a long stall repeats little work.
        boolean isDue = stalled >= Math.max(timeouts.giveWay(), 2 * (queue.brokenAt() - queue.stalledSince()));
        return new Decision<>(isDue ? Step.BREAK_STALL : Step.WAIT);
    }

    /** After a stall nothing is certain, so an input is split only if that lets it go on at once. */
    static boolean splitsAfterStall(long bytes, long room) {
        return bytes > room && bytes - bytes / 2 <= room;
    }

    private static <T> Decision<T> resolve(Deadlock<T> deadlock, boolean mayFailVictims) {
        List<T> victims = new ArrayList<>();
        takeYoungest(deadlock.repeatable(), deadlock.neededBytes(), victims);
        if (!victims.isEmpty()) {
            return new Decision<>(Step.ROLL_BACK, victims);
        }
        if (deadlock.mayYield() && deadlock.unrepeatable().iterator().hasNext()) {
            return new Decision<>(Step.YIELD);
        }
        if (deadlock.maySplit()) {
            return new Decision<>(Step.SPLIT);
        }
        if (mayFailVictims && takeYoungest(deadlock.unrepeatable(), deadlock.neededBytes(), victims)) {
            return new Decision<>(Step.FAIL_VICTIMS, victims);
        }
        return new Decision<>(deadlock.isHopeless() ? Step.FAIL : Step.WAIT);
    }

    /** Adds holders that free anything until they would free enough, and returns whether they would. */
    static <T> boolean takeYoungest(Iterable<Holder<T>> holders, long neededBytes, List<T> victims) {
        long lacking = neededBytes;
        for (Holder<T> holder : holders) {
            if (holder.bytes() > 0) {
                victims.add(holder.task());
            }
            lacking -= holder.bytes();
            if (lacking <= 0) {
                return true;
            }
        }
        return false;
    }
}
