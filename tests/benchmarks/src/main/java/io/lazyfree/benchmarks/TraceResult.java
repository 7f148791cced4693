package io.lazyfree.benchmarks;

import java.util.Map;

/** What each allocator measured on one trace. A figure that is missing reads as NaN. */
record TraceResult(String name, long liveBytes, Map<String, Map<String, Double>> figures) {
    double get(String allocator, String figure) {
        return figures.getOrDefault(allocator, Map.of()).getOrDefault(figure, Double.NaN);
    }

    /** The arena takes its memory up front, so it has no footprint to compare. */
    double footprint(String allocator) {
        return allocator.equals(Comparison.ARENA) ? Double.NaN : get(allocator, "peak_bytes") / liveBytes;
    }

    double speedUp() {
        return figures.keySet().stream().filter(allocator -> !allocator.equals(Comparison.LAZYFREE))
                .mapToDouble(peer -> get(peer, "warm_ns")).filter(Double::isFinite).min().orElse(Double.NaN)
                / get(Comparison.LAZYFREE, "warm_ns");
    }
}
