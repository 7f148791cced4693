package io.lazyfree.tools.replay;

import io.lazyfree.GpuPool;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Watches a replay for the page: memory over time in a bounded number of slices, and the blocks at the peak. */
public final class History implements Replay.Observer {
    /** Slices are merged in pairs when there would be more than this. */
    public static final int MOST_SLICES = 1000;

    /**
     * The extremes over a stretch of the trace, so that no spike is lost between samples.
     *
     * @param firstLine of the steps in it; in a stretch with none, both lines are that of the step before
     */
    public record Slice(long firstLine, long lastLine, long leastLive, long mostLive, long mostReserved,
            boolean refused, boolean rescued) {
        public Slice then(Slice later) {
            return new Slice(firstLine, later.lastLine, Math.min(leastLive, later.leastLive),
                    Math.max(mostLive, later.mostLive), Math.max(mostReserved, later.mostReserved),
                    refused || later.refused, rescued || later.rescued);
        }
    }

    /** A block in the replay, and the step that allocated it. */
    public record Block(long address, Step step) {
        public long size() {
            return step.size();
        }

        public long line() {
            return step.line();
        }
    }

    /** The first moment with the most live bytes. Its blocks are in the order of their addresses. */
    public record Peak(long line, long liveBytes, long reservedBytes, List<Block> blocks) {}

    private final GpuPool pool;
    private final List<Slice> slices = new ArrayList<>();
    private final boolean timed;
    /** Where the first slice begins, and how far each reaches, in microseconds or in lines. */
    private long origin;
    private long width = 1;
    private long position;
    private Slice level = new Slice(0, 0, 0, 0, 0, false, false);

    /** By slot. The last is for a recorded failure that found room, which is freed at once. */
    private final @Nullable Block[] live;
    /** With the older live blocks, these make up the peak; copying at each new peak would take quadratic time. */
    private final List<Block> freedSincePeak = new ArrayList<>();
    private long liveBytes;
    private long peakLine;
    private long peakBytes;
    private long reservedAtPeak;

    public History(Trace trace, GpuPool pool) {
        this.pool = pool;
        this.timed = trace.clock().isKnown() && trace.clock().elapsed() > 0;
        this.live = new Block[trace.slots() + 1];
    }

    private int slot(Step step) {
        return step.action() == Action.FAILURE ? live.length - 1 : step.slot();
    }

    @Override
    public void allocated(Step step, long address) {
        live[slot(step)] = new Block(address, step);
        liveBytes += step.size();
        long reserved = sample(step, false, false);
        if (liveBytes > peakBytes) {
            peakLine = step.line();
            peakBytes = liveBytes;
            reservedAtPeak = reserved;
            freedSincePeak.clear();
        }
    }

    @Override
    public void freed(Step step, long address) {
        Block block = Objects.requireNonNull(live[slot(step)]);
        live[slot(step)] = null;
        if (block.line() <= peakLine) {
            freedSincePeak.add(block);
        }
        liveBytes -= step.size();
        sample(step, false, false);
    }

    @Override
    public void refused(Step step, boolean harmless) {
        sample(step, !harmless, harmless);
    }

    @Override
    public void trimmed(Step step) {
        sample(step, false, false);
    }

    /** Returns the reserved bytes. */
    private long sample(Step step, boolean refused, boolean rescued) {
        long reserved = pool.stats().reservedBytes();
        position = Math.max(position, timed ? step.time() : step.line());
        origin = slices.isEmpty() ? position : origin;
        while ((position - origin) / width >= MOST_SLICES) {
            widen();
        }
        int index = (int) ((position - origin) / width);
        while (slices.size() < index) {
            slices.add(level);
        }
        Slice now = new Slice(step.line(), step.line(), liveBytes, liveBytes, reserved, refused, rescued);
        if (slices.size() == index) {
            slices.add(now);
        } else {
            slices.set(index, slices.get(index).then(now));
        }
        level = new Slice(step.line(), step.line(), liveBytes, liveBytes, reserved, false, false);
        return reserved;
    }

    private void widen() {
        if (slices.size() % 2 == 1) {
            slices.add(slices.get(slices.size() - 1));
        }
        int half = slices.size() / 2;
        for (int i = 0; i < half; i++) {
            slices.set(i, slices.get(2 * i).then(slices.get(2 * i + 1)));
        }
        slices.subList(half, slices.size()).clear();
        width *= 2;
    }

    /** Whether the slices are equal in recorded time, and not in lines. */
    public boolean isTimed() {
        return timed;
    }

    /** The time or the line at which a slice begins. Past the last, it is that of the last step. */
    public long start(int slice) {
        return Math.min(position, origin + slice * width);
    }

    public List<Slice> slices() {
        return List.copyOf(slices);
    }

    public Peak peak() {
        Stream<Block> stillLive = Arrays.stream(live).filter(block -> block != null && block.line() <= peakLine);
        return new Peak(peakLine, peakBytes, reservedAtPeak, Stream.concat(stillLive, freedSincePeak.stream())
                .sorted(Comparator.comparingLong(Block::address)).toList());
    }
}
