package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Makes steps of rows: frees are paired with their blocks, and streams and tags are numbered. */
final class Pairing {
    private static final long LEGACY_STREAM = 1;
    private static final long PER_THREAD_STREAM = 2;
    /** Far above any device, and far enough below 64 bits for sums of live blocks to be safe. */
    private static final long MOST_LIVE = 1L << 60;
    /** A process has room for 65,535, and the replay needs a few of its own. */
    private static final int MOST_TAGS = 65_000;

    /** What real logs hold besides matched allocations and frees. */
    private enum Oddity {
        EMPTY("Left out %s of zero bytes"),
        UNKNOWN_FREE("Left out %s freeing what was not live, such as a block from before the log began"),
        MISSING_FREE("Assumed a missing free before %s allocating an address that was still live"),
        NULL_RESULT("Counted %s allocating a null pointer as a recorded failure"),
        SPARE_TAG("Counted %s with a tag beyond the first " + Text.count(MOST_TAGS) + " as untagged");

        private final String sentence;

        Oddity(String sentence) {
            this.sentence = sentence;
        }
    }

    private record StreamKey(long handle, long thread) {}

    private final StepFile steps;
    private final Demand demand;
    private final Failures failures;
    private final Map<Oddity, Tally> oddities = new EnumMap<>(Oddity.class);
    private final Map<StreamKey, Integer> otherStreams = new HashMap<>();
    private final Map<String, Integer> tags = new LinkedHashMap<>(Map.of("", 0));
    private final Map<Long, Step> liveByPointer = new HashMap<>();
    private final Deque<Integer> spareSlots = new ArrayDeque<>();
    private boolean usesDefaultStream;
    private int slots;
    private long liveBytes;
    private boolean expectsResize;
    private long largestGrowable;

    Pairing(StepFile steps, Demand demand, Failures failures) {
        this.steps = steps;
        this.demand = demand;
        this.failures = failures;
    }

    /** The next row is half of a resizing. */
    void expectResize() {
        expectsResize = true;
    }

    void take(TraceRow row, long time) throws IOException {
        boolean resizes = expectsResize;
        expectsResize = false;
        if (row.size() == 0) {
            // Its pointer may be that of a real block, which it must not disturb.
            note(Oddity.EMPTY, row);
        } else if (row.action() == Action.FREE) {
            // The old size stays until the row with the new one, which other threads' rows may precede.
            if (!resizes && !free(row, time, false)) {
                note(Oddity.UNKNOWN_FREE, row);
            }
        } else if (row.action() == Action.FAILURE || row.pointer() == 0) {
            if (row.action() == Action.ALLOCATE) {
                note(Oddity.NULL_RESULT, row);
            }
            fail(row, time);
        } else {
            allocate(row, time, resizes);
        }
    }

    void fail(TraceRow row, long time) throws IOException {
        Step step = new Step(
                row.line(), time, Action.FAILURE, failures.attempts(), 0, row.size(), stream(row), tag(row), false);
        failures.attempted(row.thread(), step);
        steps.add(step);
    }

    private void allocate(TraceRow row, long time, boolean resizes) throws IOException {
        Step before = liveByPointer.get(row.pointer());
        boolean continues = resizes && before != null && before.resizes();
        if (free(row, time, continues) && !continues) {
            note(Oddity.MISSING_FREE, row);
        }
        largestGrowable = Math.max(largestGrowable, resizes ? row.size() : 0);
        int slot = spareSlots.isEmpty() ? slots++ : spareSlots.pop();
        Step step = new Step(
                row.line(), time, Action.ALLOCATE, slot, row.pointer(), row.size(), stream(row), tag(row), resizes);
        liveByPointer.put(row.pointer(), step);
        liveBytes += row.size();
        if (liveBytes > MOST_LIVE) {
            throw new IllegalArgumentException("the live blocks pass the limit of " + Text.size(MOST_LIVE));
        }
        if (row.line() != TraceRow.EARLIER) {
            demand.allocate(row.size());
        }
        failures.served(row.thread(), continues ? row.size() - before.size() : row.size());
        steps.add(step);
    }

    /** The size is the allocation's, since engines free with sizes that are stale. */
    private boolean free(TraceRow row, long time, boolean resizes) throws IOException {
        Step block = liveByPointer.remove(row.pointer());
        if (block == null) {
            return false;
        }
        spareSlots.push(block.slot());
        liveBytes -= block.size();
        if (block.line() != TraceRow.EARLIER) {
            demand.free(block.size());
        }
        steps.add(new Step(row.line(), time, Action.FREE, block.slot(), block.pointer(), block.size(), stream(row),
                block.tag(), resizes));
        return true;
    }

    private int stream(TraceRow row) {
        if (row.stream() == 0 || row.stream() == LEGACY_STREAM) {
            usesDefaultStream = true;
            return 0;
        }
        StreamKey key = new StreamKey(row.stream(), row.stream() == PER_THREAD_STREAM ? row.thread() : 0);
        return otherStreams.computeIfAbsent(key, unseen -> otherStreams.size() + 1);
    }

    private int tag(TraceRow row) {
        if (tags.size() > MOST_TAGS && !tags.containsKey(row.tag())) {
            note(Oddity.SPARE_TAG, row);
            return 0;
        }
        return tags.computeIfAbsent(row.tag(), unseen -> tags.size());
    }

    private void note(Oddity oddity, TraceRow row) {
        oddities.computeIfAbsent(oddity, unseen -> new Tally()).add(row.line());
    }

    int otherStreams() {
        return otherStreams.size();
    }

    boolean usesDefaultStream() {
        return usesDefaultStream;
    }

    int slots() {
        return slots;
    }

    long largestGrowable() {
        return largestGrowable;
    }

    List<String> tags() {
        return tags.keySet().stream().map(tag -> tag.isEmpty() ? "untagged" : tag).toList();
    }

    List<String> notes() {
        List<String> notes = new ArrayList<>();
        oddities.forEach((oddity, tally) -> tally.note(oddity.sentence, "row").ifPresent(notes::add));
        if (!liveByPointer.isEmpty()) {
            notes.add("The trace ends with " + Text.count(liveByPointer.size(), "block") + " still live ("
                    + Text.size(liveBytes) + ").");
        }
        return notes;
    }
}
