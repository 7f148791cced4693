package io.lazyfree.tools.replay;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.PoolStats;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.tools.replay.Blocks.IfFull;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Failures;
import io.lazyfree.tools.trace.Failures.Evidence;
import io.lazyfree.tools.trace.Failures.Failure;
import io.lazyfree.tools.trace.Failures.Fate;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Tally;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One pass of a trace through a pool. */
public final class Replay {
    /** Keeps the handles made up for the simulated device clear of 1 and 2, which CUDA reserves. */
    private static final long HANDLE_SPACING = 0x100;

    /** Where the steps are queued. */
    public enum Streams {
        /** Each stream of the trace gets a made-up handle, which only the simulated device accepts. */
        SIMULATED,
        /** All on the default stream: the recorded handles died with their process, and could crash a driver. */
        DEFAULT_ONLY
    }

    /**
     * How to replay.
     *
     * @param streams where the steps are queued
     * @param asRecorded whether the pool is like the job's, so that a served row that finds no room is passed over
     * @param stage where failures that have a state are tried first, or null if the job's layout does not apply
     */
    public record Mode(Streams streams, boolean asRecorded, @Nullable Stage stage) {
        public static Mode of(Streams streams) {
            return new Mode(streams, false, null);
        }
    }

    /** Is told of each block after the pool has handed it out or taken it back. */
    public interface Observer {
        Observer NONE = new Observer() {};

        default void allocated(Step step, long address) {}

        default void freed(Step step, long address) {}

        /** A request found no room, here or in a job with the same pool. It is harmless if no caller was told. */
        default void refused(Step step, boolean harmless) {}

        default void trimmed(Step step) {}
    }

    /** A request that found no room, and the pool's report. */
    public record Refusal(Step step, GpuOutOfMemoryException report) {}

    /**
     * How a pass ended.
     *
     * @param stats the pool's counters at the end
     * @param peakLiveBytes exact, where the pool's own figure is an estimate across streams
     * @param stop the request, served in the recording, that ended the pass early
     * @param reproduced how many recorded attempts failed again
     * @param realReproduced how many of those were real failures
     * @param reports a few of those, the real ones first of all, in the order of the trace
     * @param served how many recorded attempts found room this time
     * @param leftOut the served rows that were passed over
     * @param unstaged the failures whose layout did not fit the stage
     */
    public record Outcome(PoolStats stats, long peakLiveBytes, @Nullable Refusal stop, long reproduced,
            long realReproduced, List<Refusal> reports, long served, Tally leftOut, Tally unstaged) {
        public boolean reachedEnd() {
            return stop == null;
        }
    }

    private final Trace trace;
    private final GpuPool pool;
    private final Blocks blocks;
    private final Mode mode;
    private final Observer observer;
    private final long[] addresses;
    private final List<Refusal> reports = new ArrayList<>();
    private final Tally leftOut = new Tally();
    private final Tally unstaged = new Tally();
    private int spareReports;
    private @Nullable Refusal stop;
    private long reproduced;
    private long realReproduced;
    private long served;
    private long live;
    private long peakLive;
    private long done;

    private Replay(Trace trace, GpuPool pool, Mode mode, Observer observer) {
        this.trace = trace;
        this.pool = pool;
        this.blocks = new Blocks(trace, pool);
        this.mode = mode;
        this.observer = observer;
        this.addresses = new long[trace.slots()];
        this.spareReports =
                trace.failures().evidence() == Evidence.MARKED ? 0 : Failures.KEPT - trace.failures().kept().size();
    }

    /** Replays to the end or to the first new out-of-memory, and then frees what is left. */
    public static Outcome run(Trace trace, GpuPool pool, Mode mode, Observer observer, Progress progress,
            String activity) throws IOException {
        Replay replay = new Replay(trace, pool, mode, observer);
        try {
            trace.steps().visit(step -> {
                trace.timeLimit().check();
                replay.take(step);
                progress.step(activity, step.line(), ++replay.done, trace.steps().count());
                return replay.stop == null;
            });
            return new Outcome(pool.stats(), replay.peakLive, replay.stop, replay.reproduced, replay.realReproduced,
                    List.copyOf(replay.reports), replay.served, replay.leftOut, replay.unstaged);
        } finally {
            replay.blocks.freeAll(replay.addresses);
        }
    }

    static long handle(Step step) {
        return step.stream() * HANDLE_SPACING;
    }

    static @Nullable AllocationTag tag(Trace trace, Step step) {
        return step.tag() == 0 ? null : AllocationTag.of(trace.tags().get(step.tag()));
    }

    private GpuStream stream(Step step) {
        return mode.streams() == Streams.DEFAULT_ONLY || step.stream() == 0
                ? GpuStream.DEFAULT : GpuStream.of(handle(step));
    }

    private void take(Step step) {
        switch (step.action()) {
            case ALLOCATE -> allocate(step);
            case FREE -> {
                free(step, addresses[step.slot()]);
                addresses[step.slot()] = 0;
            }
            case FAILURE -> requestAgain(step, trace.failures().fate(step));
            case TICK -> {
                Facades.unwrap(pool).buffers().open().tick();
                observer.trimmed(step);
            }
            case SLEEP, WAKE -> {
                blocks.setAsleep(step.action() == Action.SLEEP);
                observer.trimmed(step);
            }
            default -> {
                pool.trim();
                observer.trimmed(step);
            }
        }
    }

    private void allocate(Step step) {
        try {
            addresses[step.slot()] = request(step, mode.asRecorded() ? IfFull.OVERFLOW : IfFull.OVERFLOW_OR_REPORT);
        } catch (NoRoom e) {
            leftOut.add(step.line());
        } catch (GpuOutOfMemoryException e) {
            observer.refused(step, false);
            stop = new Refusal(step, e);
        }
    }

    private long request(Step step, IfFull ifFull) {
        long address = blocks.allocate(step, stream(step), ifFull);
        live += step.size();
        peakLive = Math.max(peakLive, live);
        observer.allocated(step, address);
        return address;
    }

    private void free(Step step, long address) {
        if (address != 0) {
            blocks.free(address, stream(step), step.resizes());
            live -= step.size();
            observer.freed(step, address);
        }
    }

    /** The recorded program went on from this failure, and so does the replay. */
    private void requestAgain(Step step, Fate fate) {
        if (fate == Fate.NOT_THE_POOLS) {
            observer.refused(step, false);
            return;
        }
        Failure kept = fate == Fate.REAL ? trace.failures().keptAt(step) : null;
        GpuOutOfMemoryException report = kept == null ? null : onStage(kept);
        if (report == null) {
            try {
                IfFull unreported = fate == Fate.REAL ? IfFull.OVERFLOW : IfFull.GIVE_UP;
                // The recorded program never had this block, so no later row frees it.
                free(step, request(step, kept != null || spareReports > 0 ? IfFull.OVERFLOW_OR_REPORT : unreported));
                served++;
                if (mode.asRecorded()) {
                    observer.refused(step, fate != Fate.REAL);
                }
                return;
            } catch (NoRoom e) {
                report = null;
            } catch (GpuOutOfMemoryException e) {
                report = e;
                spareReports -= kept == null ? 1 : 0;
            }
        }
        reproduced++;
        realReproduced += fate == Fate.REAL ? 1 : 0;
        observer.refused(step, fate != Fate.REAL);
        if (report != null) {
            reports.add(new Refusal(step, report));
        }
    }

    private @Nullable GpuOutOfMemoryException onStage(Failure failure) {
        try {
            return mode.stage() == null || failure.state() == null
                    ? null : mode.stage().retry(trace, failure, failure.state());
        } catch (IllegalArgumentException | GpuDriverException doesNotFit) {
            unstaged.add(failure.step().line());
            return null;
        }
    }
}
