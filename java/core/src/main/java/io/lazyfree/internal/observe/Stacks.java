package io.lazyfree.internal.observe;

import java.util.Arrays;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/** Stack traces, taken once for each way of getting to a call. A trace for every call would fill the Java heap. */
final class Stacks {
    private static final int KEPT = 4096;

    private record Known(long fingerprint, Throwable trace) {}

    private final LongSupplier fingerprints;
    /** Threads may race for an entry, which only costs the loser a second trace. */
    private final @Nullable Known[] known = new Known[KEPT];

    /** The supplier tells call stacks apart, and gives 0 when it cannot. */
    Stacks(LongSupplier fingerprints) {
        this.fingerprints = fingerprints;
    }

    Throwable current() {
        long fingerprint = fingerprints.getAsLong();
        int slot = Math.floorMod(fingerprint, KEPT);
        Known entry = known[slot];
        if (entry == null || entry.fingerprint() != fingerprint || fingerprint == 0) {
            entry = new Known(fingerprint, new Throwable());
            known[slot] = entry;
        }
        return entry.trace();
    }

    void clear() {
        Arrays.fill(known, null);
    }
}
