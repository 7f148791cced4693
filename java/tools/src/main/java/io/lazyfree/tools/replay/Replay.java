package io.lazyfree.tools.replay;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One pass of a trace through a pool. */
public final class Replay {
    /** Of the recorded failures that fail again, this many keep their report. */
    static final int KEPT_REPORTS = 5;

    /** Keeps the handles made up for the simulated device clear of 1 and 2, which CUDA reserves. */
    private static final long HANDLE_SPACING = 0x100;

    /** Where the steps are queued. */
    public enum Streams {
        /** Each stream of the trace gets a made-up handle, which only the simulated device accepts. */
        SIMULATED,
        /** All on the default stream: the recorded handles died with their process, and could crash a driver. */
        DEFAULT_ONLY
    }

    /** Is told of each block after the pool has handed it out or taken it back. */
    public interface Observer {
        Observer NONE = new Observer() {};

        default void allocated(Step step, long address) {}

        default void freed(Step step, long address) {}

        default void refused(Step step) {}
    }

    /** A request that found no room, and the pool's report. */
    public record Refusal(long line, GpuOutOfMemoryException report) {}

    /**
     * How a pass ended.
     *
     * @param stats the pool's counters at the end
     * @param peakLiveBytes exact, where the pool's own figure is an estimate across streams
     * @param stop the request, served in the recording, that ended the pass early
     * @param reproduced how many recorded failures failed again
     * @param reports the first few of those
     * @param served how many recorded failures found room this time
     */
    public record Outcome(PoolStats stats, long peakLiveBytes, @Nullable Refusal stop, long reproduced,
            List<Refusal> reports, long served) {
        public boolean completed() {
            return stop == null;
        }

        public boolean ranOutOfMemory() {
            return stop != null || reproduced > 0;
        }
    }

    private final GpuPool pool;
    private final Streams streams;
    private final Observer observer;
    private final long[] addresses;
    private final List<Refusal> reports = new ArrayList<>();
    private @Nullable Refusal stop;
    private long reproduced;
    private long served;
    private long live;
    private long peakLive;
    private long done;

    private Replay(GpuPool pool, Streams streams, Observer observer, int slots) {
        this.pool = pool;
        this.streams = streams;
        this.observer = observer;
        this.addresses = new long[slots];
    }

    /** Replays to the end or to the first new out-of-memory, and then frees what is left. */
    public static Outcome run(Trace trace, GpuPool pool, Streams streams, Observer observer, Progress progress,
            String activity) throws IOException {
        Replay replay = new Replay(pool, streams, observer, trace.slots());
        trace.steps().visit(step -> {
            replay.take(step);
            progress.step(activity, step.line(), ++replay.done, trace.steps().count());
            return replay.stop == null;
        });
        Outcome outcome = new Outcome(pool.stats(), replay.peakLive, replay.stop, replay.reproduced,
                List.copyOf(replay.reports), replay.served);
        // The pool would report these as leaks of this program.
        for (long address : replay.addresses) {
            pool.free(address);
        }
        return outcome;
    }

    private void take(Step step) {
        GpuStream stream = streams == Streams.DEFAULT_ONLY || step.stream() == 0
                ? GpuStream.DEFAULT : GpuStream.of(step.stream() * HANDLE_SPACING);
        if (step.action() == Action.FREE) {
            free(step, addresses[step.slot()], stream);
            addresses[step.slot()] = 0;
            return;
        }
        long address;
        try {
            address = pool.allocate(step.size(), stream);
        } catch (GpuOutOfMemoryException e) {
            refused(step, new Refusal(step.line(), e));
            return;
        }
        live += step.size();
        peakLive = Math.max(peakLive, live);
        observer.allocated(step, address);
        if (step.action() == Action.ALLOCATE) {
            addresses[step.slot()] = address;
        } else {
            // The recorded program never had this block, so no later row frees it.
            served++;
            free(step, address, stream);
        }
    }

    private void free(Step step, long address, GpuStream stream) {
        pool.free(address, stream);
        live -= step.size();
        observer.freed(step, address);
    }

    private void refused(Step step, Refusal refusal) {
        observer.refused(step);
        if (step.action() == Action.ALLOCATE) {
            stop = refusal;
        } else if (++reproduced <= KEPT_REPORTS) {
            // The recorded program went on from this failure, and so does the replay.
            reports.add(refusal);
        }
    }
}
