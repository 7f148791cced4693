package io.lazyfree;

import io.lazyfree.internal.observe.Logs;
import java.lang.System.Logger.Level;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * Warnings that may repeat. Native code decides which are logged, and queues summaries of the rest.
 *
 * <p>While one may come, a thread passes the queue on, and a shutdown hook stands by. Both keep this class loader, so
 * they go soon after the last warning.
 */
final class Warnings {
    /** Longer than the period of a summary. */
    private static final long LINGER_NANOS = TimeUnit.SECONDS.toNanos(15);
    private static final long POLL_NANOS = TimeUnit.SECONDS.toNanos(1);

    private static @Nullable Thread hook;
    private static long deadline;

    private Warnings() {}

    /** What a warning is about. One kind's flood hides no other kind. */
    enum Kind {
        /** One garbage collection finds many, and each has its own tag and stack. */
        LEAK(256),
        FAILED_FREE(0),
        FAILED_SPILL(0),
        DROPPED_STORE(0);

        /** How many are logged before the summaries begin, or 0 for as many as of native code's. */
        private final int burst;

        Kind(int burst) {
            this.burst = burst;
        }
    }

    static void log(String pool, Kind kind, String text, @Nullable Throwable cause) {
        boolean admitted = Native.admitWarning(pool, kind.name(), kind.burst, text);
        Native.passOnLog();
        if (admitted) {
            Logs.log(Level.WARNING, text, cause);
        }
    }

    /** Sees to it that a summary reaches the log, even if no pool is called again. */
    static synchronized void expectSummary() {
        deadline = System.nanoTime() + LINGER_NANOS;
        if (hook != null) {
            return;
        }
        Thread last = new Thread(Warnings::flush, "lazyfree-log-at-exit");
        try {
            Runtime.getRuntime().addShutdownHook(last);
            hook = last;
            Thread poller = new Thread(Warnings::poll, "lazyfree-log");
            poller.setDaemon(true);
            poller.start();
        } catch (IllegalStateException | SecurityException | OutOfMemoryError noThread) {
            // The summary then comes with a pool's next call.
            return;
        }
    }

    private static void flush() {
        Native.flushSummaries();
        Native.drainLog();
    }

    private static void poll() {
        do {
            Thread.interrupted();
            LockSupport.parkNanos(POLL_NANOS);
            Native.drainLog();
        } while (!retire());
    }

    private static synchronized boolean retire() {
        if (System.nanoTime() - deadline < 0) {
            return false;
        }
        try {
            Runtime.getRuntime().removeShutdownHook(hook);
        } catch (IllegalStateException exiting) {
            return true;
        }
        hook = null;
        return true;
    }
}
