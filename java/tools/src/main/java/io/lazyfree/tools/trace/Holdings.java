package io.lazyfree.tools.trace;

import io.lazyfree.TagUsage;
import io.lazyfree.tools.trace.Failures.Fate;
import java.io.IOException;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** What the job held at its peak and at its kept failures, whatever a replay makes of it. */
public final class Holdings {
    private final List<String> tags;
    private final Failures failures;
    private final @Nullable Step[] live;
    private final Map<Step, List<Step>> blocksAtFailure = new HashMap<>();
    private List<TagUsage> holdersAtPeak = List.of();
    private @Nullable Step peak;
    private long liveBytes;
    private long peakBytes;
    private long peakWithReal;
    private long peakWithAttempts;

    /** It walks the steps, because the peak and the fate of a failure are known only at the end of the trace. */
    Holdings(StepFile steps, int slots, List<String> tags, Failures failures) throws IOException {
        this.tags = tags;
        this.failures = failures;
        this.live = new Step[slots];
        steps.visit(step -> {
            apply(step);
            measure(step);
            return true;
        });
        Arrays.fill(live, null);
        liveBytes = 0;
        steps.visit(step -> {
            apply(step);
            return liveBytes < peakBytes;
        });
        holdersAtPeak = holders(liveBlocks());
        Arrays.fill(live, null);
    }

    private void apply(Step step) {
        if (step.action() == TraceRow.Action.ALLOCATE) {
            live[step.slot()] = step;
            liveBytes += step.size();
        } else if (step.action() == TraceRow.Action.FREE) {
            live[step.slot()] = null;
            liveBytes -= step.size();
        }
    }

    private void measure(Step step) {
        if (liveBytes > peakBytes) {
            peakBytes = liveBytes;
            peak = step;
        }
        if (step.action() == TraceRow.Action.FAILURE) {
            Fate fate = failures.fate(step);
            long wanted = Demand.saturatedSum(liveBytes, step.size());
            peakWithReal = Math.max(peakWithReal, fate == Fate.REAL ? wanted : 0);
            peakWithAttempts = Math.max(peakWithAttempts, fate == Fate.NOT_THE_POOLS ? 0 : wanted);
            if (failures.keptAt(step) != null) {
                blocksAtFailure.put(step, liveBlocks());
            }
        }
    }

    private List<Step> liveBlocks() {
        return Arrays.stream(live).filter(Objects::nonNull).toList();
    }

    private List<TagUsage> holders(List<Step> blocks) {
        long[] bytes = new long[tags.size()];
        long[] counts = new long[tags.size()];
        for (Step block : blocks) {
            bytes[block.tag()] += block.size();
            counts[block.tag()]++;
        }
        return IntStream.range(0, tags.size()).filter(tag -> counts[tag] > 0)
                .mapToObj(tag -> new TagUsage(tags.get(tag), bytes[tag], counts[tag]))
                .sorted(Comparator.comparingLong(TagUsage::bytes).reversed()).toList();
    }

    /** The first step after which the most bytes were live, or null if none ever were. */
    public @Nullable Step peak() {
        return peak;
    }

    /** Blocks from before the history count too. */
    public long peakBytes() {
        return peakBytes;
    }

    /** The peak, had each real failure been served for a moment. */
    public long peakWithRealFailures() {
        return Math.max(peakBytes, peakWithReal);
    }

    /** The same, had no attempt failed for want of room. */
    public long peakWithAttempts() {
        return Math.max(peakBytes, peakWithAttempts);
    }

    /** The largest first. */
    public List<TagUsage> holdersAtPeak() {
        return holdersAtPeak;
    }

    public List<TagUsage> holdersAt(Failures.Failure kept) {
        return holders(blocksAt(kept));
    }

    /** The steps that allocated what was live at a kept failure. */
    public List<Step> blocksAt(Failures.Failure kept) {
        return blocksAtFailure.get(kept.step());
    }
}
