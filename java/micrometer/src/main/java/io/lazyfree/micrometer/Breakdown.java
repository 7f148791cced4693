package io.lazyfree.micrometer;

import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A gauge for each tag or budget that holds memory, in one registry.
 *
 * <p>A registry does not tell of a scrape. So one is taken to begin when a gauge is read for the second time, and all
 * gauges share the reading that is then made. Rows come and go when the gauge of their number is read.
 */
final class Breakdown {
    /** For a reader that asks for single gauges, each of which could otherwise be given a reading of any age. */
    private static final long STALE_NANOS = Duration.ofSeconds(1).toNanos();
    /** So that a tag which is in use only at times keeps its series. */
    private static final int EMPTY_SCRAPES_KEPT = 5;
    /** So many names get a row without waiting, which is all that most programs have. */
    private static final int FIRST_NAMES = 8;

    private final MeterRegistry registry;
    private final long leastAgeNanos;
    private final Supplier<Map<String, Long>> source;
    private final BiFunction<String, Supplier<Number>, Gauge.Builder<?>> describeRow;
    private final Reader counter = new Reader();

    /** Guards the rows. It is not the monitor, which a thread that holds a lock of the registry's may be wanting. */
    private final Lock changing = new ReentrantLock();
    private final Map<String, Row> rows = new HashMap<>();
    private final Set<String> firstNames = new HashSet<>();
    private boolean closed;

    private Map<String, Long> reading = Map.of();
    private long readings;
    private long readAt;

    /** One gauge's place among the readings. */
    private static final class Reader {
        private long lastSeen;
    }

    private static final class Row {
        private final long foundAt;
        /** Null until it has lasted. */
        private @Nullable Meter meter;
        private int emptyScrapes;

        Row(long foundAt) {
            this.foundAt = foundAt;
        }
    }

    /**
     * Follows a source, which throws {@link IllegalStateException} once the pool is closed.
     *
     * @param leastAge how long a name must have been in use to get a gauge, since a backend keeps each one's series
     */
    Breakdown(MeterRegistry registry, Supplier<Map<String, Long>> source, Duration leastAge,
            BiFunction<String, Supplier<Number>, Gauge.Builder<?>> describeRow) {
        this.leastAgeNanos = leastAge.toNanos();
        this.registry = registry;
        this.source = source;
        this.describeRow = describeRow;
    }

    /** Returns how many hold memory now, and brings the rows up to date. */
    int count() {
        Map<String, Long> now = readFor(counter);
        if (changing.tryLock()) {
            try {
                if (!closed) {
                    follow(now);
                }
            } finally {
                changing.unlock();
            }
        }
        return now.size();
    }

    private void follow(Map<String, Long> now) {
        for (String key : List.copyOf(rows.keySet())) {
            Row row = rows.get(key);
            row.emptyScrapes = now.containsKey(key) ? 0 : row.emptyScrapes + 1;
            if (row.emptyScrapes > EMPTY_SCRAPES_KEPT) {
                remove(rows.remove(key));
            }
        }
        long time = registry.config().clock().monotonicTime();
        for (String key : now.keySet()) {
            Row row = rows.computeIfAbsent(key, name -> new Row(time));
            if (firstNames.size() < FIRST_NAMES) {
                firstNames.add(key);
            }
            if (row.meter == null && (firstNames.contains(key) || time - row.foundAt >= leastAgeNanos)) {
                Reader reader = newReader();
                row.meter = describeRow.apply(key, () -> readFor(reader).getOrDefault(key, 0L)).register(registry);
            }
        }
    }

    private void remove(Row row) {
        if (row.meter != null) {
            registry.remove(row.meter);
        }
    }

    /** It counts as having been read, since it has missed the scrape that made it. */
    private synchronized Reader newReader() {
        Reader reader = new Reader();
        reader.lastSeen = readings;
        return reader;
    }

    private synchronized Map<String, Long> readFor(Reader reader) {
        if (reader.lastSeen == readings || System.nanoTime() - readAt > STALE_NANOS) {
            try {
                reading = source.get();
            } catch (IllegalStateException poolClosed) {
                reading = Map.of();
            }
            readings++;
            readAt = System.nanoTime();
        }
        reader.lastSeen = readings;
        return reading;
    }

    void close() {
        changing.lock();
        try {
            closed = true;
            rows.values().forEach(this::remove);
            rows.clear();
        } finally {
            changing.unlock();
        }
    }
}
