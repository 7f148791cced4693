package io.lazyfree.tools.trace;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** What a trace's rows ask for, whichever allocator serves them. */
public final class Demand {
    /** The allocations larger than half of {@code upTo}, and no larger than it. */
    public record SizeClass(long upTo, long allocations, double bytes) {}

    private final long[] allocationsByClass = new long[Long.SIZE];
    private final double[] bytesByClass = new double[Long.SIZE];
    private final Map<Long, Integer> cachedBySize = new HashMap<>();
    private long allocations;
    private long live;
    private long peakLive;
    private long sizeKeyedBytes;
    private long sizeKeyedHits;

    static long saturatedSum(long a, long b) {
        return a + b < 0 ? Long.MAX_VALUE : a + b;
    }

    void allocate(long size) {
        int sizeClass = Long.SIZE - Long.numberOfLeadingZeros(size - 1);
        allocationsByClass[sizeClass]++;
        bytesByClass[sizeClass] += size;
        allocations++;
        live += size;
        peakLive = Math.max(peakLive, live);
        if (cachedBySize.containsKey(size)) {
            cachedBySize.compute(size, (key, blocks) -> blocks == 1 ? null : blocks - 1);
            sizeKeyedHits++;
        } else {
            sizeKeyedBytes = saturatedSum(sizeKeyedBytes, size);
        }
    }

    void free(long size) {
        live -= size;
        cachedBySize.merge(size, 1, Integer::sum);
    }

    public long allocations() {
        return allocations;
    }

    public long peakLiveBytes() {
        return peakLive;
    }

    /** What a cache ends up holding that reuses a block only for its exact size, and never gives one back. */
    public long sizeKeyedBytes() {
        return sizeKeyedBytes;
    }

    public long sizeKeyedHits() {
        return sizeKeyedHits;
    }

    /** Every power of two from the smallest allocation's to the largest's. */
    public List<SizeClass> histogram() {
        List<SizeClass> classes = new ArrayList<>();
        long seen = 0;
        for (int power = 0; seen < allocations; power++) {
            seen += allocationsByClass[power];
            if (seen > 0) {
                classes.add(new SizeClass(1L << power, allocationsByClass[power], bytesByClass[power]));
            }
        }
        return classes;
    }
}
