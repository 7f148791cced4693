package io.lazyfree.tools.replay;

import io.lazyfree.GpuPool;
import io.lazyfree.tools.trace.Step;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** Watches a replay for the page: memory over time in a bounded number of slices, and the blocks at the peak. */
public final class History implements Replay.Observer {
    /** Slices are merged in pairs when there are this many. Even, so that they pair up. */
    public static final int MOST_SLICES = 1000;

    /** The extremes over a run of steps, so that no spike is lost between samples. */
    public record Slice(long firstLine, long lastLine, long leastLive, long mostLive, long mostReserved,
            boolean refused) {
        public Slice then(Slice later) {
            return new Slice(firstLine, later.lastLine, Math.min(leastLive, later.leastLive),
                    Math.max(mostLive, later.mostLive), Math.max(mostReserved, later.mostReserved),
                    refused || later.refused);
        }
    }

    public record Block(long address, long size, long line) {}

    /** The first moment with the most live bytes. Its blocks are in the order of their addresses. */
    public record Peak(long line, long liveBytes, long reservedBytes, List<Block> blocks) {}

    private final GpuPool pool;
    private final List<Slice> slices = new ArrayList<>();
    private long samplesPerSlice = 1;
    private long samples;

    private final Map<Long, Block> live = new HashMap<>();
    /** With the older live blocks, these make up the peak; copying at each new peak would take quadratic time. */
    private final List<Block> freedSincePeak = new ArrayList<>();
    private long liveBytes;
    private long peakLine;
    private long peakBytes;
    private long reservedAtPeak;

    public History(GpuPool pool) {
        this.pool = pool;
    }

    @Override
    public void allocated(Step step, long address) {
        live.put(address, new Block(address, step.size(), step.line()));
        liveBytes += step.size();
        long reserved = sample(step, false);
        if (liveBytes > peakBytes) {
            peakLine = step.line();
            peakBytes = liveBytes;
            reservedAtPeak = reserved;
            freedSincePeak.clear();
        }
    }

    @Override
    public void freed(Step step, long address) {
        Block block = live.remove(address);
        if (block.line() <= peakLine) {
            freedSincePeak.add(block);
        }
        liveBytes -= step.size();
        sample(step, false);
    }

    @Override
    public void refused(Step step) {
        sample(step, true);
    }

    /** Returns the reserved bytes. */
    private long sample(Step step, boolean refused) {
        long reserved = pool.stats().reservedBytes();
        Slice now = new Slice(step.line(), step.line(), liveBytes, liveBytes, reserved, refused);
        if (samples == samplesPerSlice * MOST_SLICES) {
            for (int i = 0; i < MOST_SLICES / 2; i++) {
                slices.set(i, slices.get(2 * i).then(slices.get(2 * i + 1)));
            }
            slices.subList(MOST_SLICES / 2, MOST_SLICES).clear();
            samplesPerSlice *= 2;
        }
        if (samples++ % samplesPerSlice == 0) {
            slices.add(now);
        } else {
            slices.set(slices.size() - 1, slices.get(slices.size() - 1).then(now));
        }
        return reserved;
    }

    public List<Slice> slices() {
        return List.copyOf(slices);
    }

    public Peak peak() {
        Stream<Block> stillLive = live.values().stream().filter(block -> block.line() <= peakLine);
        return new Peak(peakLine, peakBytes, reservedAtPeak, Stream.concat(stillLive, freedSincePeak.stream())
                .sorted(Comparator.comparingLong(Block::address)).toList());
    }
}
