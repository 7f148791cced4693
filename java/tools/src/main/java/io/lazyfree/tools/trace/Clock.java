package io.lazyfree.tools.trace;

import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.Locale;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/** Turns the rows' times of day into one time that runs across midnight and never goes back. All in microseconds. */
public final class Clock {
    private static final long DAY = TimeUnit.DAYS.toMicros(1);
    /** Threads log a little out of order, and local time goes back by an hour in autumn. Beyond this, a day ended. */
    private static final long FURTHEST_BACK = TimeUnit.MINUTES.toMicros(61);
    private static final long YEAR_9000 = 2_567_000 * DAY;
    private static final DateTimeFormatter TIME = format("HH:mm:ss.SSS");
    private static final DateTimeFormatter DATE_AND_TIME = format("uuuu-MM-dd HH:mm:ss.SSS 'UTC'");

    private final Tally illegible = new Tally();
    private boolean dated;
    private boolean dayIsNew;
    private long day;
    private long first;
    private long latest;
    private long readings;

    private static DateTimeFormatter format(String pattern) {
        return DateTimeFormatter.ofPattern(pattern, Locale.ROOT).withZone(ZoneOffset.UTC);
    }

    /** The times that follow are of the day that holds this moment. */
    void setDay(long since1970) {
        if (since1970 < YEAR_9000 && (dated || readings == 0)) {
            dated = true;
            dayIsNew = true;
            day = since1970 / DAY * DAY;
        }
    }

    /** Takes a row's time, and returns {@link #elapsed}. A row without one has that of the row before it. */
    long advance(TraceRow row) {
        if (row.time() == TraceRow.BAD_TIME || row.time() >= YEAR_9000) {
            illegible.add(row.line());
        } else if (row.time() != TraceRow.NO_TIME) {
            if (row.time() >= DAY) {
                setDay(row.time());
            }
            take(row.time() % DAY);
        }
        return elapsed();
    }

    private void take(long timeOfDay) {
        if (readings++ == 0) {
            first = day + timeOfDay;
            latest = first;
        } else if (!dayIsNew && day + timeOfDay < latest - FURTHEST_BACK) {
            day += DAY;
        } else if (!dayIsNew && day + timeOfDay > latest + DAY - FURTHEST_BACK) {
            // A straggler from before midnight.
            return;
        }
        dayIsNew = false;
        latest = Math.max(latest, day + timeOfDay);
    }

    /** From the first row to the latest. */
    public long elapsed() {
        return latest - first;
    }

    /** Whether the times say anything: most can be read, and they are not all midnight. */
    public boolean isKnown() {
        return readings > illegible.count() && latest > 0;
    }

    /** A step's time, with its date if the trace has one, and else with the midnights that have passed. */
    public String show(long time) {
        long days = (first + time) / DAY;
        return dated ? DATE_AND_TIME.format(instant(time))
                : timeOfDay(time) + (days == 0 ? "" : " on day " + (days + 1));
    }

    public String timeOfDay(long time) {
        return TIME.format(instant(time));
    }

    /** A step's time in ISO 8601: an instant if the trace has a date, and else a time of day. */
    public String iso(long time) {
        return dated ? instant(time).toString()
                : DateTimeFormatter.ISO_LOCAL_TIME.format(instant(time).atOffset(ZoneOffset.UTC));
    }

    private Instant instant(long time) {
        return Instant.ofEpochSecond((first + time) / 1_000_000, (first + time) % 1_000_000 * 1000);
    }

    Optional<String> note() {
        return illegible.note(isKnown() ? "Gave the time of the row before to %s whose own cannot be read"
                : "Times are not shown, because that of %s cannot be read", "row");
    }
}
