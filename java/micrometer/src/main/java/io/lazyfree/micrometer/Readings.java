package io.lazyfree.micrometer;

import java.util.function.Supplier;
import java.util.function.ToLongFunction;

/**
 * Reads the counters of a pool or a cache, and goes on answering once that is closed.
 *
 * @param <S> a snapshot of the counters
 */
final class Readings<S> {
    private final Supplier<S> source;
    private S latest;

    Readings(Supplier<S> source) {
        this.source = source;
        this.latest = source.get();
    }

    /** Something that is held now, and so is 0 after the close. */
    synchronized long level(ToLongFunction<S> field) {
        return refresh() ? field.applyAsLong(latest) : 0;
    }

    /** Something that only grows. It keeps its last value, since a drop would read as a restart. */
    synchronized long total(ToLongFunction<S> field) {
        refresh();
        return field.applyAsLong(latest);
    }

    private boolean refresh() {
        try {
            latest = source.get();
            return true;
        } catch (IllegalStateException closed) {
            return false;
        }
    }
}
