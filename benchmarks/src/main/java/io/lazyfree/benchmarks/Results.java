package io.lazyfree.benchmarks;

import java.util.List;
import java.util.function.ToDoubleFunction;
import java.util.stream.DoubleStream;

/** The results of a run, and their means. */
record Results(List<TraceResult> traces) {
    /** The traces that count towards a route's means: those on which either side of it was measured. */
    Results of(Route route) {
        return new Results(traces.stream().filter(TraceResult::inMeans)
                .filter(trace -> Double.isFinite(route.nanos(trace)) || Double.isFinite(route.peersNanos(trace)))
                .toList());
    }

    DoubleStream each(ToDoubleFunction<TraceResult> figure) {
        return traces.stream().mapToDouble(figure);
    }

    /** The geometric mean, which is NaN if a trace lacks the figure. */
    double mean(ToDoubleFunction<TraceResult> figure) {
        return Math.exp(each(figure).map(Math::log).average().orElse(Double.NaN));
    }
}
