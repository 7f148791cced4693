package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/**
 * Keeps a small file from causing long work, whatever sizes and repeats it holds.
 *
 * <p>It counts the processor time of the thread that made it, so a busy machine or a slow pipe changes nothing.
 */
public final class TimeLimit {
    /** From this size on a file has no limit, since a real job may have done any amount of work. */
    private static final long LARGE_FILE = 1 << 20;
    private static final long LEAST = TimeUnit.MILLISECONDS.toNanos(1500);
    /** A real trace is read and replayed in a tenth of this, even if it is gzipped. */
    private static final long PER_BYTE = TimeUnit.MICROSECONDS.toNanos(20);
    /** On a slow machine, the least is this many times what the JVM took to start. */
    private static final int STARTS = 3;

    /** Ends the work. */
    public static final class Exceeded extends RuntimeException {
        private static final long serialVersionUID = 1;

        private Exceeded(String message) {
            super(message);
        }
    }

    private final LongSupplier wallTime;
    private final LongSupplier processorTime;
    private final long start;
    private String file = "";
    private long fileBytes;
    private long extra;
    private boolean lifted;
    private boolean exceeded;
    /** Processor time is slow to read, and cannot run out before this wall time. */
    private long nextCheck;

    /** Both clocks give nanoseconds: the second, those that the thread has run since the JVM started. */
    public TimeLimit(LongSupplier wallTime, LongSupplier processorTime) {
        this.wallTime = wallTime;
        this.nextCheck = wallTime.getAsLong();
        this.processorTime = processorTime;
        this.start = processorTime.getAsLong();
    }

    public static TimeLimit forThisThread() {
        return new TimeLimit(System::nanoTime, ManagementFactory.getThreadMXBean()::getCurrentThreadCpuTime);
    }

    public static TimeLimit none() {
        return new TimeLimit(() -> 0, () -> 0);
    }

    /** The file is known to have at least so many bytes, as it is stored. */
    void allowFor(String name, long bytes) {
        file = name;
        fileBytes = Math.max(fileBytes, bytes);
        lifted |= fileBytes >= LARGE_FILE;
    }

    /** Gives this much beyond the limit from now on, in place of what was given before. */
    public void allowExtra(Duration time) {
        extra = time.toNanos();
        nextCheck = wallTime.getAsLong();
    }

    public void lift() {
        lifted = true;
    }

    /** Throws {@link Exceeded} once the time is up. */
    public void check() {
        if (lifted || wallTime.getAsLong() - nextCheck < 0) {
            return;
        }
        long allowed = Math.max(LEAST, STARTS * start) + PER_BYTE * fileBytes + extra;
        long left = start + allowed - processorTime.getAsLong();
        if (left < 0) {
            exceeded = true;
            throw new Exceeded(file + ": its sizes or repeats take far more time than a file of " + Text.size(fileBytes)
                    + " should; if it is a real recording, add --no-time-limit");
        }
        nextCheck = wallTime.getAsLong() + left;
    }

    public boolean wasExceeded() {
        return exceeded;
    }
}
