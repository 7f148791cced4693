package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A whole trace, checked and ready to replay: frees are paired with their blocks, and streams are numbered. */
public final class Trace implements Closeable {
    private static final long LEGACY_STREAM = 1;
    private static final long PER_THREAD_STREAM = 2;
    /** Far above any device, and far enough below 64 bits for sums of live blocks to be safe. */
    private static final long MOST_LIVE = 1L << 60;

    /** What real logs hold besides matched allocations and frees. */
    private enum Oddity {
        EMPTY("Left out %s of zero bytes"),
        UNKNOWN_FREE("Left out %s freeing what was not live, such as a block from before the log began"),
        MISSING_FREE("Assumed a missing free before %s allocating an address that was still live"),
        NULL_RESULT("Counted %s allocating a null pointer as a recorded failure");

        private final String sentence;

        Oddity(String sentence) {
            this.sentence = sentence;
        }
    }

    private record Tally(long firstLine, long rows) {}

    private record StreamKey(long handle, long thread) {}

    private final Path path;
    private final StepFile steps;
    private final Demand demand = new Demand();
    private final List<String> notes = new ArrayList<>();
    private final Map<Oddity, Tally> oddities = new EnumMap<>(Oddity.class);
    private final Map<StreamKey, Integer> otherStreams = new HashMap<>();
    private final Map<Long, Step> liveByPointer = new HashMap<>();
    private final Deque<Integer> spareSlots = new ArrayDeque<>();
    private boolean usesDefaultStream;
    private int slots;
    private long rows;

    private Trace(Path path, StepFile steps) {
        this.path = path;
        this.steps = steps;
    }

    public static Trace load(Path path, Progress progress) throws IOException {
        try (TraceReader reader = TraceReader.open(path)) {
            Trace trace = new Trace(path, new StepFile());
            try {
                trace.read(reader, progress);
                return trace;
            } catch (IOException | RuntimeException e) {
                trace.close();
                throw e;
            }
        }
    }

    private void read(TraceReader reader, Progress progress) throws IOException {
        long length = Files.isRegularFile(path) ? Files.size(path) : 0;
        for (TraceRow row = reader.next(); row != null; row = reader.next()) {
            rows++;
            take(row);
            progress.step("reading", row.line(), reader.bytesRead(), length);
        }
        notes.addAll(reader.notes());
        oddities.forEach((oddity, tally) -> notes.add(oddity.sentence.formatted(Text.count(tally.rows(), "row"))
                + " (first on line " + tally.firstLine() + ")."));
        if (!liveByPointer.isEmpty()) {
            notes.add("The trace ends with " + Text.count(liveByPointer.size(), "block") + " still live ("
                    + Text.size(demand.liveBytes()) + ").");
        }
        liveByPointer.clear();
    }

    private void take(TraceRow row) throws IOException {
        if (row.size() == 0) {
            // Its pointer may be that of a real block, which it must not disturb.
            note(Oddity.EMPTY, row);
        } else if (row.action() == Action.FREE) {
            if (!free(row)) {
                note(Oddity.UNKNOWN_FREE, row);
            }
        } else if (row.action() == Action.FAILURE || row.pointer() == 0) {
            if (row.action() == Action.ALLOCATE) {
                note(Oddity.NULL_RESULT, row);
            }
            demand.fail(row.size());
            steps.add(new Step(row.line(), Action.FAILURE, 0, row.size(), stream(row)));
        } else {
            allocate(row);
        }
    }

    private void allocate(TraceRow row) throws IOException {
        if (free(row)) {
            note(Oddity.MISSING_FREE, row);
        }
        int slot = spareSlots.isEmpty() ? slots++ : spareSlots.pop();
        Step step = new Step(row.line(), Action.ALLOCATE, slot, row.size(), stream(row));
        liveByPointer.put(row.pointer(), step);
        demand.allocate(row.size());
        steps.add(step);
        if (demand.liveBytes() > MOST_LIVE) {
            throw new TraceException(name(), row.line(), "the live blocks pass the limit of " + Text.size(MOST_LIVE));
        }
    }

    /** The size is the allocation's, since engines free with sizes that are stale. */
    private boolean free(TraceRow row) throws IOException {
        Step block = liveByPointer.remove(row.pointer());
        if (block != null) {
            spareSlots.push(block.slot());
            demand.free(block.size());
            steps.add(new Step(row.line(), Action.FREE, block.slot(), block.size(), stream(row)));
        }
        return block != null;
    }

    private int stream(TraceRow row) {
        if (row.stream() == 0 || row.stream() == LEGACY_STREAM) {
            usesDefaultStream = true;
            return 0;
        }
        StreamKey key = new StreamKey(row.stream(), row.stream() == PER_THREAD_STREAM ? row.thread() : 0);
        return otherStreams.computeIfAbsent(key, unseen -> otherStreams.size() + 1);
    }

    private void note(Oddity oddity, TraceRow row) {
        oddities.merge(oddity, new Tally(row.line(), 1), (old, one) -> new Tally(old.firstLine(), old.rows() + 1));
    }

    public Path path() {
        return path;
    }

    /** The path, safe to print. */
    public String name() {
        return Text.printable(path.toString());
    }

    public long rows() {
        return rows;
    }

    public int streams() {
        return otherStreams.size() + (usesDefaultStream ? 1 : 0);
    }

    public boolean usesOtherStreams() {
        return !otherStreams.isEmpty();
    }

    /** The most blocks that are live at once. Every step's slot is below it. */
    public int slots() {
        return slots;
    }

    public StepFile steps() {
        return steps;
    }

    public Demand demand() {
        return demand;
    }

    /** What was passed over or assumed, as sentences. */
    public List<String> notes() {
        return List.copyOf(notes);
    }

    @Override
    public void close() throws IOException {
        steps.close();
    }
}
