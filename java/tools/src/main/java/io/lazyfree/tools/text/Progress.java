package io.lazyfree.tools.text;

import java.io.PrintWriter;
import java.io.Writer;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/** Says now and then how far long work has come. Short work says nothing. */
public final class Progress {
    private static final long INTERVAL = TimeUnit.SECONDS.toNanos(2);
    /** The clock costs as much as a step, so it is read once in this many. */
    private static final int STRIDE = 1024;

    private final PrintWriter out;
    private final LongSupplier nanoTime;
    private long lastShown;
    private long steps;

    public Progress(PrintWriter out, LongSupplier nanoTime) {
        this.out = out;
        this.nanoTime = nanoTime;
        this.lastShown = nanoTime.getAsLong();
    }

    public static Progress silent() {
        return new Progress(new PrintWriter(Writer.nullWriter()), () -> 0);
    }

    /** Notes one step of an activity. The total is 0 if it is not known, as for a pipe. */
    public void step(String activity, long line, long done, long total) {
        if (++steps % STRIDE != 0) {
            return;
        }
        long now = nanoTime.getAsLong();
        if (now - lastShown >= INTERVAL) {
            lastShown = now;
            String share = total > 0 ? " (" + Text.percent(Math.min(done, total), total) + ")" : "";
            out.println(activity + ": line " + Text.count(line) + share);
            out.flush();
        }
    }
}
