package io.lazyfree.benchmarks;

import java.util.List;
import java.util.Map;

/**
 * What each allocator measured on one trace. A figure that is missing reads as NaN.
 *
 * @param inMeans whether the trace counts towards the means
 */
record TraceResult(String name, boolean inMeans, long liveBytes, Map<Contender, Map<String, Double>> figures) {
    double get(Contender who, String figure) {
        return figures.getOrDefault(who, Map.of()).getOrDefault(figure, Double.NaN);
    }

    double nanos(Contender who, Measure measure) {
        return get(who, measure.figure("ns"));
    }

    /** The arena takes its memory up front, so it has no footprint to compare. */
    double footprint(Contender who, Measure measure) {
        return who == Contender.RMM_ARENA ? Double.NaN : get(who, measure.figure("bytes")) / liveBytes;
    }

    /** NaN if any peer has no figure, since that one might have been the fastest. */
    double fastest(List<Contender> peers, Measure measure) {
        return peers.stream().mapToDouble(peer -> nanos(peer, measure)).min().orElseThrow();
    }

    double tightest(Measure measure) {
        return Contender.PEERS.stream().filter(peer -> peer != Contender.RMM_ARENA)
                .mapToDouble(peer -> footprint(peer, measure)).min().orElseThrow();
    }
}
