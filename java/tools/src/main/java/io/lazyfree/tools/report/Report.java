package io.lazyfree.tools.report;

import io.lazyfree.GpuInfo;
import io.lazyfree.GpuPool;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Clock;
import io.lazyfree.tools.trace.Failures;
import io.lazyfree.tools.trace.Failures.Evidence;
import io.lazyfree.tools.trace.Recording;
import io.lazyfree.tools.trace.Trace;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** What a replay found, in the words that the terminal and the page share. The limits are null without a search. */
public record Report(Trace trace, Setup setup, Replay.Outcome outcome, LimitSearch.@Nullable Limits limits) {
    /** A pool as it was before its first request. */
    public record Setup(GpuInfo device, Replay.Mode mode, OptionalLong limit, long initialBytes) {
        public static Setup of(GpuPool pool, Replay.Mode mode) {
            OptionalLong limit = pool.limit() == Long.MAX_VALUE ? OptionalLong.empty() : OptionalLong.of(pool.limit());
            return new Setup(pool.device(), mode, limit, pool.stats().reservedBytes());
        }

        public boolean simulated() {
            return mode.streams() == Replay.Streams.SIMULATED;
        }

        String describe() {
            return device + ", " + (limit.isPresent() ? "limit " + Text.exactSize(limit.getAsLong()) : "no limit")
                    + (mode.asRecorded() ? ", as in the job" : "");
        }
    }

    /** A headline number. The detail may be empty. */
    record Figure(String label, String value, String detail) {}

    /** Where a trace does not mark which failures were real, any that comes again counts. */
    public boolean ranOutOfMemory() {
        Failures failures = trace.failures();
        return !outcome.reachedEnd() || setup.mode().asRecorded() && failures.reachedCaller() > 0
                || (failures.evidence() == Evidence.MARKED ? outcome.realReproduced() : outcome.reproduced()) > 0;
    }

    boolean completed() {
        return outcome.reachedEnd() && trace.isWhole();
    }

    String contents() {
        return Text.count(trace.rows(), "row") + ", " + Text.count(trace.demand().allocations(), "allocation") + ", "
                + Text.count(trace.streams(), "stream");
    }

    /** What is known of the job, by label. */
    Map<String, String> job() {
        Recording recording = trace.recording();
        Clock clock = trace.clock();
        Map<String, String> facts = new LinkedHashMap<>();
        recording.device().ifPresent(device -> facts.put("Job", recording.pool().orElse("a pool") + " on "
                + device.name() + " (" + Text.size(device.freeBytes()) + " free of " + Text.size(device.totalBytes())
                + ")"));
        if (!recording.options().isEmpty()) {
            facts.put("Job's options", recording.options().entrySet().stream()
                    .filter(option -> !option.getValue().equals("false"))
                    .map(option -> option.getKey() + " " + readable(option.getValue()))
                    .collect(Collectors.joining(", ")));
        }
        if (clock.isKnown()) {
            facts.put("Recorded", clock.show(0) + ", for " + Text.duration(clock.elapsed()));
        }
        facts.replaceAll((label, value) -> Text.printable(value));
        return facts;
    }

    private static String readable(String option) {
        return option.matches("\\d{1,18}") ? Text.exactSize(Long.parseLong(option)) : option;
    }

    String verdict() {
        Replay.Refusal stop = outcome.stop();
        Failures failures = trace.failures();
        if (stop != null) {
            return "out of memory on line " + stop.step().line();
        }
        if (trace.isEmpty()) {
            return "nothing to replay";
        }
        String end = trace.isWhole() ? "completed" : "replayed to where the recording is cut off";
        if (failures.evidence() != Evidence.MARKED) {
            return failures.attempts() == 0 ? end : end + ", and reproduced " + Text.count(outcome.reproduced())
                    + " of " + Text.count(failures.attempts(), "recorded failure");
        }
        String count = failures.real() == 0 ? "" : "reproduced " + Text.count(outcome.realReproduced()) + " of "
                + Text.count(failures.real(), "real failure");
        if (!ranOutOfMemory()) {
            return count.isEmpty() ? end : end + ", and " + count;
        }
        return "the job ran out of memory" + (count.isEmpty() ? ", but not for want of room in the pool" : "; " + count)
                + (trace.isWhole() ? "" : "; the recording is cut off");
    }

    /** What became of the job's requests that found no room. */
    Optional<String> fates() {
        Failures failures = trace.failures();
        return failures.attempts() == 0 ? Optional.empty() : Optional.of(
                Text.count(failures.reachedCaller()) + " reached the caller, " + Text.count(failures.rescued())
                + " rescued by a spill or a retry"
                + (failures.abandoned() == 0 ? "" : ", " + Text.count(failures.abandoned()) + " given up")
                + (failures.evidence() == Evidence.INFERRED ? " (inferred from each thread's next request)" : ""));
    }

    List<Figure> figures() {
        PoolStats stats = outcome.stats();
        long live = outcome.peakLiveBytes();
        List<Figure> figures = new ArrayList<>();
        if (trace.isEmpty()) {
            return figures;
        }
        figures.add(new Figure("Peak live", Text.size(live),
                outcome.reachedEnd() ? "" : "the whole trace reaches " + Text.size(trace.holdings().peakBytes())));
        figures.add(new Figure("Peak reserved", Text.size(stats.peakReservedBytes()),
                live == 0 ? "" : Text.ratio(stats.peakReservedBytes(), live) + " x live"));
        if (stats.peakHostBytes() > 0) {
            figures.add(new Figure("Peak on the host", Text.size(stats.peakHostBytes()), "overflow and sleep"));
        }
        figures.add(new Figure("Reused", Text.percent(stats.reuses(), stats.allocations()),
                Text.count(stats.reuses()) + " of " + Text.count(stats.allocations(), "allocation")));
        figures.add(new Figure("Driver calls", Text.count(stats.driverCalls()), Text.count(stats.remaps(), "remap")));
        if (limits != null) {
            addLimits(figures, limits);
        }
        return figures;
    }

    private void addLimits(List<Figure> figures, LimitSearch.Limits found) {
        Failures failures = trace.failures();
        boolean marked = failures.evidence() == Evidence.MARKED;
        figures.add(limit("Smallest limit", found.toComplete(), trace.isWhole() && !(marked && failures.real() > 0)
                ? "completes the trace" : "serves what the job was served"));
        if (failures.real() > 0 && (marked || failures.rescued() > 0)) {
            figures.add(limit("Limit for no real failure", found.toAvoidRealFailures(), "serves every caller"));
        }
        if (marked ? failures.rescued() + failures.abandoned() > 0 : failures.attempts() > 0) {
            figures.add(limit("Limit for no failure", found.toServeFailures(), "serves every request"));
        }
    }

    private static Figure limit(String label, OptionalLong bytes, String goal) {
        return bytes.isPresent() ? new Figure(label, Text.exactSize(bytes.getAsLong()), goal + " on a simulated device")
                : new Figure(label, "none", "no limit up to " + Text.size(LimitSearch.LARGEST) + " " + goal);
    }

    /** Empty if the trace has no tags to list. */
    Optional<String> peakHeading() {
        return Optional.ofNullable(trace.hasTags() ? trace.holdings().peak() : null).map(peak ->
                "The job's peak was " + Text.size(trace.holdings().peakBytes()) + ", " + Moments.of(trace, peak) + ".");
    }

    List<Incident> incidents() {
        return Incident.all(trace, outcome);
    }

    List<String> notes() {
        return Notes.of(this);
    }

    public String text() {
        Map<String, String> table = new LinkedHashMap<>();
        table.put("Trace", trace.name() + " (" + contents() + ")");
        table.putAll(job());
        table.put("Device", setup.describe());
        table.put("Result", verdict());
        fates().ifPresent(fates -> table.put("Failures", fates));
        figures().forEach(figure -> table.put(
                figure.label(), figure.value() + (figure.detail().isEmpty() ? "" : " (" + figure.detail() + ")")));
        int width = table.keySet().stream().mapToInt(String::length).max().orElseThrow();
        List<String> lines = new ArrayList<>();
        table.forEach((label, value) -> lines.add(label + " ".repeat(width + 2 - label.length()) + value));
        for (Incident incident : incidents()) {
            lines.addAll(List.of("", incident.headline(), incident.circumstances()));
            lines.addAll(Holders.lines(incident.shownHolders()));
        }
        peakHeading().ifPresent(heading -> {
            lines.addAll(List.of("", heading));
            lines.addAll(Holders.lines(trace.holdings().holdersAtPeak()));
        });
        List<String> notes = notes();
        if (!notes.isEmpty()) {
            lines.add("");
            notes.forEach(note -> lines.add("Note: " + note));
        }
        return String.join(System.lineSeparator(), lines);
    }
}
