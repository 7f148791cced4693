package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Failures.Evidence;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A whole trace, dump or snapshot, checked and ready to replay. */
public final class Trace implements Closeable {
    private final Path path;
    private final StepFile steps;
    private final Demand demand = new Demand();
    private final Failures failures = new Failures();
    private final Recording recording = new Recording();
    private final Clock clock = new Clock();
    private final List<String> notes = new ArrayList<>();
    private final TimeLimit timeLimit;
    private final Holdings holdings;
    private final List<String> tags;
    private final int otherStreams;
    private final int streams;
    private final int slots;
    private final long largestGrowable;
    private long rows;

    private Trace(Path path, TraceFile file, @Nullable Integer device, StepFile steps, Progress progress)
            throws IOException {
        this.path = path;
        this.steps = steps;
        this.timeLimit = file.timeLimit();
        Pairing pairing = new Pairing(steps, demand, failures);
        Rows source = open(file, device, pairing);
        long length = Files.isRegularFile(path) ? Files.size(path) : 0;
        for (TraceRow row = source.next(); row != null; row = source.next()) {
            rows += row.line() == TraceRow.EARLIER ? 0 : 1;
            try {
                pairing.take(row, clock.advance(row));
            } catch (IllegalArgumentException e) {
                throw new TraceException(file.name(), row.line(), e.getMessage());
            }
            progress.step("reading", row.line(), file.bytesRead(), length);
        }
        failures.finish();
        this.tags = pairing.tags();
        this.otherStreams = pairing.otherStreams();
        this.streams = otherStreams + (pairing.usesDefaultStream() ? 1 : 0);
        this.slots = pairing.slots();
        this.largestGrowable = pairing.largestGrowable();
        this.holdings = new Holdings(steps, slots, tags, failures);
        List.of(recording.notes(), source.notes(), pairing.notes()).forEach(notes::addAll);
        clock.note().ifPresent(notes::add);
    }

    public static Trace load(Path path, Progress progress) throws IOException {
        return load(path, null, TimeLimit.none(), progress);
    }

    /** The device is the one to take from a PyTorch snapshot, or null for the likeliest. */
    public static Trace load(Path path, @Nullable Integer device, TimeLimit timeLimit, Progress progress)
            throws IOException {
        try (TraceFile file = TraceFile.open(path, timeLimit)) {
            StepFile steps = new StepFile();
            try {
                return new Trace(path, file, device, steps, progress);
            } catch (IOException | RuntimeException e) {
                steps.close();
                throw e;
            }
        }
    }

    private Rows open(TraceFile file, @Nullable Integer device, Pairing pairing) throws IOException {
        if (PlainPickle.begins(file.head())) {
            failures.rely(Evidence.ALL);
            return Snapshot.read(file, device);
        }
        if (device != null) {
            throw new TraceException(file.name(), "only a PyTorch snapshot has devices to choose from");
        }
        Layout layout = new Layout();
        return new TraceReader(file, mark -> take(mark, layout, pairing));
    }

    private void take(Mark mark, Layout layout, Pairing pairing) throws IOException {
        recording.take(mark);
        failures.rely(Evidence.MARKED);
        switch (mark.kind()) {
            case "pool" -> {
                if (mark.values().containsKey("began")) {
                    clock.setDay(mark.amount("began"));
                }
            }
            case "day" -> clock.setDay(Mark.amount("the day", mark.word(0)));
            case "trim" -> steps.add(Step.onPool(mark.line(), clock.elapsed(), Action.TRIM));
            case "tick" -> steps.add(Step.onPool(mark.line(), clock.elapsed(), Action.TICK));
            case "sleep" -> steps.add(Step.onPool(mark.line(), clock.elapsed(), Action.SLEEP));
            case "wake" -> steps.add(Step.onPool(mark.line(), clock.elapsed(), Action.WAKE));
            case "resize" -> pairing.expectResize();
            case "pages" -> layout.addPages(mark);
            case "held" -> layout.addHeld(mark);
            case "failed" -> {
                TraceRow request = new TraceRow(mark.line(), mark.handle("thread"), TraceRow.NO_TIME, Action.FAILURE, 0,
                        mark.amount("requestedBytes"), mark.handle("stream"), mark.values().getOrDefault("tag", ""));
                Account account = layout.close(mark);
                if (!failures.isOpen(request.thread(), request.size())) {
                    pairing.fail(request, clock.elapsed());
                }
                failures.marked(request.thread(), account);
            }
            default -> { }
        }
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

    /** Whether there is nothing to replay, as in a file with only a header. */
    public boolean isEmpty() {
        return rows == 0 && slots == 0 && failures.attempts() == 0;
    }

    /** Whether it has rows, and is not known to lack its end. */
    public boolean isWhole() {
        return !isEmpty() && !recording.isCutOff();
    }

    public int streams() {
        return streams;
    }

    public boolean usesOtherStreams() {
        return otherStreams > 0;
    }

    /** The most blocks that are live at once. Every block's slot is below it. */
    public int slots() {
        return slots;
    }

    /** The largest size that a growable buffer has had. */
    public long largestGrowable() {
        return largestGrowable;
    }

    /** The names of the tags, after that of no tag. */
    public List<String> tags() {
        return tags;
    }

    public boolean hasTags() {
        return tags.size() > 1;
    }

    public StepFile steps() {
        return steps;
    }

    public Demand demand() {
        return demand;
    }

    public Failures failures() {
        return failures;
    }

    public Holdings holdings() {
        return holdings;
    }

    public Recording recording() {
        return recording;
    }

    /** For all work on this trace. */
    public TimeLimit timeLimit() {
        return timeLimit;
    }

    public Clock clock() {
        return clock;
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
