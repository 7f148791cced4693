package io.lazyfree.tools.report;

import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Failures;
import io.lazyfree.tools.trace.Failures.Evidence;
import io.lazyfree.tools.trace.Recording;
import io.lazyfree.tools.trace.Trace;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** What a replay passed over or assumed, as sentences. */
final class Notes {
    private Notes() {}

    static List<String> of(Report report) {
        Trace trace = report.trace();
        Replay.Outcome outcome = report.outcome();
        Failures failures = trace.failures();
        List<String> notes = new ArrayList<>(trace.notes());
        if (trace.holdings().peakBytes() > trace.demand().peakLiveBytes() && trace.rows() > 0) {
            notes.add("Without the blocks from before it, the history peaks at "
                    + Text.size(trace.demand().peakLiveBytes()) + ".");
        }
        if (trace.isEmpty()) {
            notes.add("The trace has no rows: the job allocated nothing, or ended before it had written any.");
        }
        if (!report.setup().simulated() && trace.usesOtherStreams()) {
            notes.add("Every row was replayed on the default stream, because recorded stream handles mean nothing to"
                    + " this GPU. --simulated keeps the streams apart.");
        }
        outcome.leftOut().note("Blocks lie otherwise here than in the job, so the replay left out %s that the job was"
                + " served and that found no room", "allocation").ifPresent(notes::add);
        outcome.unstaged().note("The job's pages do not fit these options, so %s met the replay's own layout instead",
                "failed request").ifPresent(notes::add);
        if (failures.evidence() == Evidence.MARKED && failures.real() > 0 && report.setup().mode().stage() == null) {
            notes.add("With these options, failed requests meet the replay's own layout and not the job's.");
        }
        if (outcome.served() > 0) {
            notes.add(Text.count(outcome.served(), "recorded failure") + " found room here; such a block is freed at"
                    + " once, and counts in the peaks." + (trace.recording().options().isEmpty() ? " To see it fail,"
                    + " pass the recorded run's --limit, or its free device memory as --simulated." : ""));
        }
        if (failures.reachedCaller() > failures.kept().size()) {
            notes.add("Of the failures that reached the caller, the first " + Failures.KEPT + " and the last are shown"
                    + (report.setup().mode().stage() == null ? "." : ", and only those meet the job's layout."));
        }
        if (trace.recording().isDump() && failures.rescued() + failures.abandoned() > 0) {
            notes.add("A dump marks only the failure that caused it. An earlier one that the job caught counts as"
                    + " given up, or as rescued if it was tried again.");
        }
        if (failures.rescued() > 0 && report.limits() != null) {
            notes.add("The limits count on the frees that the job's spills made. To spill nothing, it may need more.");
        }
        if (trace.timeLimit().wasExceeded()) {
            notes.add("The search for the smallest limits took too long for so small a file, and was stopped."
                    + " --no-time-limit lets it finish.");
        }
        if (trace.recording().device().filter(Recording.Device::isTooLarge).isPresent()) {
            notes.add("Of the job's device, a replay simulates only " + Text.size(Recording.Device.LARGEST)
                    + " unless --simulated gives more.");
        }
        if (trace.recording().hasTooLargeOverflow()) {
            notes.add("Of the job's overflow, a replay uses only " + Text.size(Recording.LARGEST_OVERFLOW)
                    + " unless --overflow gives more.");
        }
        beyondDevice(report).ifPresent(notes::add);
        return notes;
    }

    /** The search's device never fills, but the job's did. */
    private static Optional<String> beyondDevice(Report report) {
        LimitSearch.Limits limits = report.limits();
        long wanted = limits == null ? 0 : limits.toAvoidRealFailures().orElse(0);
        long headroom = report.trace().recording().headroomBytes();
        return report.trace().failures().realStates().stream()
                .map(state -> state.reservedBytes() + Math.max(0, state.freeBytes() - headroom))
                .filter(room -> room < wanted).findFirst().map(room -> "The job's device had room for only "
                        + Text.size(room) + " when it failed, so a higher limit alone would not have helped.");
    }
}
