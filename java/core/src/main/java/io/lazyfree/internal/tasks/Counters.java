package io.lazyfree.internal.tasks;

import java.time.Duration;
import java.util.LinkedHashSet;
import java.util.Set;

/** What has happened under one budget, or in one pool. The arbiter's lock guards it. */
public final class Counters {
    /** The requests that wait, in whichever queue. */
    final Set<Request<?>> waiting = new LinkedHashSet<>();
    long rollbacks;
    long splits;
    long spilledBytes;
    long restoredBytes;

    /** The ends of all waits less their beginnings. It may wrap around while some have no end. */
    private long balance;

    /** The counters at one moment. The time includes the waits that are going on. */
    public record Reading(
            long waiting, long waitedNanos, long rollbacks, long splits, long spilledBytes, long restoredBytes) {
        public static final Reading NONE = new Reading(0, 0, 0, 0, 0, 0);

        @Override
        public String toString() {
            return "waiting=" + waiting + ", timeWaited=" + Duration.ofNanos(waitedNanos) + ", rollbacks=" + rollbacks
                    + ", splits=" + splits + ", spilledBytes=" + spilledBytes + ", restoredBytes=" + restoredBytes;
        }
    }

    Counters() {}

    void beginWait(Request<?> request, long now) {
        waiting.add(request);
        balance -= now;
    }

    void endWait(Request<?> request, long now) {
        waiting.remove(request);
        balance += now;
    }

    Reading read(long now) {
        long waited = balance + waiting.size() * now;
        return new Reading(waiting.size(), waited, rollbacks, splits, spilledBytes, restoredBytes);
    }
}
