package io.lazyfree.tools.replay;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Account;
import io.lazyfree.tools.trace.Failures;
import io.lazyfree.tools.trace.Holdings;
import io.lazyfree.tools.trace.TimeLimit;
import io.lazyfree.tools.trace.Trace;
import java.io.IOException;
import java.time.Duration;
import java.util.OptionalLong;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Finds the smallest limit that is enough for a trace, by replaying it on a simulated device that never fills. */
public final class LimitSearch {
    /** A pool takes memory in these steps, so no limit between two of them is worth trying. */
    public static final long STEP = 2L << 20;
    /** Beyond any GPU. The simulated device maps every page, so an absurd size would take it long. */
    public static final long LARGEST = 1L << 40;

    /**
     * A limit can be enough while a larger one is not, since it changes where blocks land. So limits are tried
     * in turn, up to this many and for about this many replayed steps, before the search begins to skip.
     */
    private static final int MOST_IN_TURN = 64;
    private static final long STEPS_IN_TURN = 4_000_000;
    /** Each trial maps every page, so a few rows that fill a real GPU can take seconds. */
    private static final Duration EXTRA_TIME = Duration.ofSeconds(10);
    private static final long LARGEST_REAL_GPU = 512L << 30;

    /**
     * The smallest limits, each empty if none up to {@link #LARGEST} is enough.
     *
     * @param toComplete at which every request is served that was served in the recording
     * @param toAvoidRealFailures at which so is every request that failed for its caller
     * @param toServeFailures at which no attempt fails, given the frees that the job's spills made
     */
    public record Limits(OptionalLong toComplete, OptionalLong toAvoidRealFailures, OptionalLong toServeFailures) {}

    interface Trial {
        boolean isEnough(long limit) throws IOException;
    }

    private final Trace trace;
    private final Supplier<GpuPoolBuilder> settings;
    private final long initialSize;
    private final Replay.Mode mode;
    private final Progress progress;

    /** The mode is that of the replay that the limits are for. */
    public LimitSearch(Trace trace, Supplier<GpuPoolBuilder> settings, long initialSize, Replay.Mode mode,
            Progress progress) {
        this.trace = trace;
        this.settings = settings;
        this.initialSize = initialSize;
        this.mode = mode;
        this.progress = progress;
    }

    /** Null if the trace's time limit ends the search. */
    public @Nullable Limits run() throws IOException {
        try {
            return searchAll();
        } catch (TimeLimit.Exceeded e) {
            return null;
        }
    }

    private Limits searchAll() throws IOException {
        Holdings held = trace.holdings();
        Failures failures = trace.failures();
        OptionalLong toComplete = search(held.peakBytes(), outcome -> true);
        // A limit below the pages that the job had would seem to help, only because its layout cannot be tried there.
        long pages = mode.stage() == null ? 0
                : failures.realStates().stream().mapToLong(Account.State::reservedBytes).max().orElse(0);
        OptionalLong toAvoid = failures.real() == 0 ? toComplete
                : search(Math.max(pages, held.peakWithRealFailures()), outcome -> outcome.realReproduced() == 0);
        return new Limits(toComplete, toAvoid, failures.attempts() == failures.reachedCaller() ? toAvoid
                : search(Math.max(pages, held.peakWithAttempts()), outcome -> outcome.reproduced() == 0));
    }

    private OptionalLong search(long peak, Predicate<Replay.Outcome> goal) throws IOException {
        long inTurn = Math.min(MOST_IN_TURN, STEPS_IN_TURN / Math.max(1, trace.steps().count()));
        long least = Math.max(peak, initialSize);
        trace.timeLimit().allowExtra(least <= LARGEST_REAL_GPU ? EXTRA_TIME : Duration.ZERO);
        return smallest(least, inTurn, limit -> {
            GpuPoolBuilder options =
                    settings.get().simulated(LARGEST).headroom(0).overflow(0).initialSize(initialSize).limit(limit);
            Stage stage = mode.stage() == null ? null : new Stage(options, LARGEST, false);
            try (GpuPool pool = options.build()) {
                Replay.Outcome outcome = Replay.run(trace, pool, new Replay.Mode(mode.streams(), false, stage),
                        Replay.Observer.NONE, progress, "trying a limit of " + Text.exactSize(limit));
                return outcome.reachedEnd() && goal.test(outcome);
            }
        });
    }

    /** A limit from {@code least} up that is enough, while one step less is not. The first few are all tried. */
    static OptionalLong smallest(long least, long inTurn, Trial trial) throws IOException {
        if (least > LARGEST) {
            return OptionalLong.empty();
        }
        long enough = Math.max(1, (least + STEP - 1) / STEP) * STEP;
        long tooSmall = enough - STEP;
        long stride = STEP;
        for (int tried = 1; !trial.isEnough(enough); tried++) {
            if (enough == LARGEST) {
                return OptionalLong.empty();
            }
            stride *= tried < inTurn ? 1 : 2;
            tooSmall = enough;
            enough = Math.min(LARGEST, enough + stride);
        }
        while (enough - tooSmall > STEP) {
            long middle = (tooSmall + enough) / 2 / STEP * STEP;
            if (trial.isEnough(middle)) {
                enough = middle;
            } else {
                tooSmall = middle;
            }
        }
        return OptionalLong.of(enough);
    }
}
