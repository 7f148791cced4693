package io.lazyfree.internal.spill;

import java.util.Comparator;
import java.util.NavigableSet;
import java.util.TreeSet;

/** Places ranges in a file, by best fit or else at its end. It is not thread-safe. */
final class FreeRanges {
    private static final Comparator<Range> BY_START = Comparator.comparingLong(Range::start);

    /** The same holes in two orders. None touches another, or the end. */
    private final NavigableSet<Range> byStart = new TreeSet<>(BY_START);
    private final NavigableSet<Range> bySize =
            new TreeSet<>(Comparator.comparingLong(Range::size).thenComparing(BY_START));
    private long end;

    record Range(long start, long end) {
        long size() {
            return end - start;
        }
    }

    /** Where the last range that is in use ends. */
    long end() {
        return end;
    }

    Range take(long size) {
        Range hole = bySize.ceiling(new Range(0, size));
        if (hole == null) {
            end += size;
            return new Range(end - size, end);
        }
        remove(hole);
        if (hole.size() > size) {
            add(new Range(hole.start + size, hole.end));
        }
        return new Range(hole.start, hole.start + size);
    }

    /** Returns the range, joined with its free neighbours. */
    Range giveBack(Range range) {
        Range before = byStart.lower(range);
        Range after = byStart.higher(range);
        Range hole = new Range(
                before != null && before.end == range.start ? remove(before).start : range.start,
                after != null && after.start == range.end ? remove(after).end : range.end);
        if (hole.end == end) {
            end = hole.start;
        } else {
            add(hole);
        }
        return hole;
    }

    private void add(Range hole) {
        byStart.add(hole);
        bySize.add(hole);
    }

    private Range remove(Range hole) {
        byStart.remove(hole);
        bySize.remove(hole);
        return hole;
    }
}
