package io.lazyfree;

import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** Waits for what other threads bring about. It needs only the JDK, so the JVMs that tests start can use it too. */
public final class Await {
    /** Long enough that only a hang reaches it. */
    private static final Duration TIMEOUT = Duration.ofMinutes(2);
    private static final long SHORTEST_PAUSE_NANOS = 50_000;
    private static final long LONGEST_PAUSE_NANOS = 20_000_000;

    private Await() {}

    /** Returns once the condition holds, and fails the test if it never does. */
    public static void awaitUntil(BooleanSupplier condition) {
        if (!holdsWithin(TIMEOUT, condition)) {
            throw new AssertionError("the condition did not come true within " + TIMEOUT);
        }
    }

    /** Like {@link #awaitUntil}, and runs the garbage collector each time that the condition is false. */
    public static void collectGarbageUntil(BooleanSupplier condition) {
        awaitUntil(orElseCollect(condition));
    }

    /** Like {@link #collectGarbageUntil}, but returns after the timeout, so that the caller can say what is left. */
    static void collectGarbageForAtMost(Duration timeout, BooleanSupplier condition) {
        holdsWithin(timeout, orElseCollect(condition));
    }

    private static BooleanSupplier orElseCollect(BooleanSupplier condition) {
        return () -> {
            boolean holds = condition.getAsBoolean();
            if (!holds) {
                System.gc();
            }
            return holds;
        };
    }

    private static boolean holdsWithin(Duration timeout, BooleanSupplier condition) {
        long start = System.nanoTime();
        long pause = SHORTEST_PAUSE_NANOS;
        for (long asked = start; !condition.getAsBoolean(); asked = System.nanoTime()) {
            long now = System.nanoTime();
            if (now - start > timeout.toNanos()) {
                return false;
            }
            // A garbage collection stops the threads that are being waited for, so they get twice its time.
            LockSupport.parkNanos(Math.max(pause, 2 * (now - asked)));
            pause = Math.min(2 * pause, LONGEST_PAUSE_NANOS);
        }
        return true;
    }
}
