package io.lazyfree.internal.observe;

import io.lazyfree.internal.jni.Native;
import java.lang.System.Logger.Level;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * Warnings that may repeat, and the queue of the native log. Native code decides which warnings are logged, and queues
 * summaries of the rest.
 *
 * <p>While one may come, a thread passes the queue on, and a shutdown hook stands by. Both keep this class loader, so
 * they go soon after the last warning.
 */
public final class Warnings {
    /** Longer than the period of a summary. */
    private static final long LINGER_NANOS = TimeUnit.SECONDS.toNanos(15);
    private static final long POLL_NANOS = TimeUnit.SECONDS.toNanos(1);

    private static @Nullable Thread hook;
    private static long deadline;

    private Warnings() {}

    /** What a warning is about. One kind's flood hides no other kind. */
    public enum Kind {
        /** One garbage collection finds many, and each has its own tag and stack. */
        LEAK(256),
        FAILED_FREE(0),
        FAILED_SPILL(0),
        DROPPED_STORE(0),
        STALL(0);

        /** How many are logged before the summaries begin, or 0 for as many as of native code's. */
        private final int burst;

        Kind(int burst) {
            this.burst = burst;
        }
    }

    /** Precedes the making of a pool. It uses no lambda, since a JVM's first one costs tens of milliseconds. */
    public static void start() {
        Logs.start();
        Native.setLogReader(new Runnable() {
            @Override
            public void run() {
                passOnNativeLog();
            }
        });
    }

    /** Logs what native code has queued, and later any summary that is to come. */
    public static void passOnNativeLog() {
        if (Native.isSuppressing()) {
            expectSummary();
        }
        drainNativeLog();
    }

    /** Each record begins with the name of its level and a space. */
    private static void drainNativeLog() {
        for (String record = Native.takeLog(); record != null; record = Native.takeLog()) {
            int space = record.indexOf(' ');
            Logs.log(Level.valueOf(record.substring(0, space)), record.substring(space + 1), null);
        }
    }

    public static void log(String pool, Kind kind, String text, @Nullable Throwable cause) {
        boolean admitted = Native.admitWarning(pool, kind.name(), kind.burst, text);
        passOnNativeLog();
        if (admitted) {
            Logs.log(Level.WARNING, text, cause);
        }
    }

    /** Sees to it that a summary reaches the log, even if no pool is called again. */
    private static synchronized void expectSummary() {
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
        drainNativeLog();
    }

    private static void poll() {
        do {
            Thread.interrupted();
            LockSupport.parkNanos(POLL_NANOS);
            drainNativeLog();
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
