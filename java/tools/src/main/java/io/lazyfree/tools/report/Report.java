package io.lazyfree.tools.report;

import io.lazyfree.GpuInfo;
import io.lazyfree.GpuPool;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Trace;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** What a replay found, in the words that the terminal and the page share. The limits are null without a search. */
public record Report(Trace trace, Setup setup, Replay.Outcome outcome, LimitSearch.@Nullable Limits limits) {
    /** A pool as it was before its first request. */
    public record Setup(GpuInfo device, boolean simulated, OptionalLong limit, long initialBytes) {
        public static Setup of(GpuPool pool, boolean simulated) {
            OptionalLong limit = pool.limit() == Long.MAX_VALUE ? OptionalLong.empty() : OptionalLong.of(pool.limit());
            return new Setup(pool.device(), simulated, limit, pool.stats().reservedBytes());
        }

        public Replay.Streams streams() {
            return simulated ? Replay.Streams.SIMULATED : Replay.Streams.DEFAULT_ONLY;
        }

        String describe() {
            return device + ", " + (limit.isPresent() ? "limit " + Text.exactSize(limit.getAsLong()) : "no limit");
        }
    }

    /** A headline number. The detail may be empty. */
    record Figure(String label, String value, String detail) {}

    String contents() {
        return Text.count(trace.rows(), "row") + ", " + Text.count(trace.demand().allocations(), "allocation") + ", "
                + Text.count(trace.streams(), "stream");
    }

    String verdict() {
        Replay.Refusal stop = outcome.stop();
        if (stop != null) {
            return "out of memory on line " + stop.line();
        }
        long recorded = trace.demand().failures();
        return recorded == 0 ? "completed"
                : "completed, and reproduced " + Text.count(outcome.reproduced()) + " of "
                        + Text.count(recorded, "recorded failure");
    }

    List<Figure> figures() {
        PoolStats stats = outcome.stats();
        long live = outcome.peakLiveBytes();
        List<Figure> figures = new ArrayList<>();
        figures.add(new Figure("Peak live", Text.size(live),
                outcome.completed() ? "" : "the whole trace reaches " + Text.size(trace.demand().peakLiveBytes())));
        figures.add(new Figure("Peak reserved", Text.size(stats.peakReservedBytes()),
                live == 0 ? "" : Text.ratio(stats.peakReservedBytes(), live) + " x live"));
        figures.add(new Figure("Reused", Text.percent(stats.reuses(), stats.allocations()),
                Text.count(stats.reuses()) + " of " + Text.count(stats.allocations(), "allocation")));
        figures.add(new Figure("Driver calls", Text.count(stats.driverCalls()), Text.count(stats.remaps(), "remap")));
        if (limits != null) {
            figures.add(limit("Smallest limit", limits.toComplete(), "completes the trace"));
            if (trace.demand().failures() > 0) {
                figures.add(limit("Limit for no failure", limits.toServeFailures(), "serves every request"));
            }
        }
        return figures;
    }

    private static Figure limit(String label, OptionalLong bytes, String goal) {
        return bytes.isPresent() ? new Figure(label, Text.exactSize(bytes.getAsLong()), goal + " on a simulated device")
                : new Figure(label, "none", "no limit up to " + Text.size(LimitSearch.LARGEST) + " " + goal);
    }

    /** The pool's reports, in the order of the trace. */
    public List<String> refusals() {
        List<String> reports = new ArrayList<>();
        for (Replay.Refusal refusal : outcome.reports()) {
            reports.add("Line " + refusal.line() + ", as recorded: " + refusal.report().getMessage());
        }
        long unshown = outcome.reproduced() - outcome.reports().size();
        if (unshown > 0) {
            reports.add("Not shown: " + Text.count(unshown, "more reproduced failure") + ".");
        }
        Replay.Refusal stop = outcome.stop();
        if (stop != null) {
            reports.add("Line " + stop.line() + ": " + stop.report().getMessage());
        }
        return reports;
    }

    List<String> notes() {
        List<String> notes = new ArrayList<>(trace.notes());
        if (trace.rows() == 0) {
            notes.add("The trace has a header and no rows.");
        }
        if (!setup.simulated() && trace.usesOtherStreams()) {
            notes.add("Every row was replayed on the default stream, because recorded stream handles mean nothing to"
                    + " this GPU. --simulated keeps the streams apart.");
        }
        if (outcome.served() > 0) {
            notes.add(Text.count(outcome.served(), "recorded failure") + " found room here; such a block is freed at"
                    + " once, and counts in the peaks. To see it fail, pass the recorded run's --limit, or its free"
                    + " device memory as --simulated.");
        }
        return notes;
    }

    public String text() {
        Map<String, String> table = new LinkedHashMap<>();
        table.put("Trace", trace.name() + " (" + contents() + ")");
        table.put("Device", setup.describe());
        table.put("Result", verdict());
        figures().forEach(figure -> table.put(
                figure.label(), figure.value() + (figure.detail().isEmpty() ? "" : " (" + figure.detail() + ")")));
        int width = table.keySet().stream().mapToInt(String::length).max().orElseThrow();
        List<String> lines = new ArrayList<>();
        table.forEach((label, value) -> lines.add(label + " ".repeat(width + 2 - label.length()) + value));
        for (List<String> paragraph : List.of(refusals(), notes().stream().map(note -> "Note: " + note).toList())) {
            if (!paragraph.isEmpty()) {
                lines.add("");
                lines.addAll(paragraph);
            }
        }
        return String.join(System.lineSeparator(), lines);
    }
}
