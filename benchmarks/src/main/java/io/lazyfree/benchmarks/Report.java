package io.lazyfree.benchmarks;

import static io.lazyfree.benchmarks.Contender.C;
import static io.lazyfree.benchmarks.Contender.JAVA;
import static io.lazyfree.benchmarks.Contender.PEERS;

import io.lazyfree.benchmarks.Tables.Column;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.ToDoubleBiFunction;
import java.util.function.ToDoubleFunction;
import java.util.stream.Stream;

/** Prints the comparison as the tables of benchmarks/results/traces.md. */
final class Report {
    private static final double MIB = 1 << 20;
    private static final List<Contender> ALL = Stream.concat(Stream.of(JAVA, C), PEERS.stream()).toList();
    private static final List<Contender> JAVA_AND_PEERS = Stream.concat(Stream.of(JAVA), PEERS.stream()).toList();

    private final Results results;

    Report(Results results) {
        this.results = results;
    }

    void print() {
        summary();
        times();
        options();
        tails();
        footprint();
        new Table().each(JAVA_AND_PEERS, "%.1f", (trace, who) -> trace.get(who, "default_first"))
                .add(C.title(), "%.1f", trace -> trace.get(C, "default_first"))
                .add("lazyfree's driver calls from pass 3", "%.0f", trace -> trace.get(JAVA, "default_calls"))
                .print("Milliseconds for the first pass");
        results.traces().forEach(Report::pipeline);
        results.traces().forEach(Report::threads);
    }

    private void summary() {
        Tables.print("Against the fastest peer on each trace, in geometric means", List.of(Route.values()),
                new Column<>("Path", route -> route.title), List.of(
                        Column.of("Traces", "%.0f", route -> results.of(route).traces().isEmpty()
                                ? Double.NaN : results.of(route).traces().size()),
                        Column.of("lazyfree, ns", "%.1f", route -> results.of(route).mean(route::nanos)),
                        Column.of("Fastest peer, ns", "%.0f", route -> results.of(route).mean(route::peersNanos)),
                        Column.of("Times as fast", "%.2f", route -> results.of(route).mean(route::speedUp)),
                        Column.of("At worst", "%.2f",
                                route -> results.of(route).each(route::speedUp).min().orElse(Double.NaN))));
    }

    private void times() {
        new Table().routes(Route.ADDRESSES, Route.C_ADDRESSES, Route.BUFFER).times(PEERS, Measure.DEFAULT)
                .add("Addresses against the fastest peer", "%.1fx", Route.ADDRESSES::speedUp)
                .print("Warm nanoseconds per operation, on the default stream");
        new Table().routes(Route.REGISTERED, Route.C_REGISTERED, Route.RAW, Route.C_RAW).times(PEERS, Measure.STREAM)
                .add("Registered against the fastest peer", "%.1fx", Route.REGISTERED::speedUp)
                .add("Raw against it", "%.1fx", Route.RAW::speedUp)
                .print("Warm nanoseconds per operation, on non-blocking streams");
        new Table().times(List.of(JAVA), Measure.PINNED).times(Contender.PINNED_PEERS, Measure.PINNED)
                .add("Against the faster peer", "%.1fx", Route.PINNED::speedUp)
                .times(List.of(Contender.TORCH_UNORDERED), Measure.PINNED)
                .add("lazyfree's bytes over live", "%.2f",
                        trace -> trace.get(JAVA, "pinned_bytes") / trace.liveBytes())
                .print("Warm nanoseconds per operation, for pinned memory");
    }

    private void options() {
        Map<Measure, String> titles = Map.of(Measure.MAX_IDLE, "`maxIdle`, under its cap",
                Measure.TRY_REUSE, "`tryReuse`", Measure.TRACING, "`recordTrace`",
                Measure.RECORDER, "`flightRecorder`");
        Results counted = results.of(Route.ADDRESSES);
        Tables.print("Over the default's time", titles.keySet().stream().sorted().toList(),
                new Column<>("With", titles::get), List.of(
                        Column.of("ns", "%.1f", measure -> counted.mean(trace -> trace.nanos(JAVA, measure))),
                        Column.of("Geometric mean", "%.2f", measure -> counted.mean(overDefault(measure))),
                        Column.of("At worst", "%.2f",
                                measure -> counted.each(overDefault(measure)).max().orElse(Double.NaN))));
    }

    private static ToDoubleFunction<TraceResult> overDefault(Measure measure) {
        return trace -> trace.nanos(JAVA, measure) / trace.nanos(JAVA, Measure.DEFAULT);
    }

    private void tails() {
        new Table().each(ALL, "%.2f", (trace, who) -> trace.get(who, "tail_p999") / 1000)
                .print("Microseconds for a warm call, at the 99.9th percentile");
        new Table().each(ALL, "%.1f", (trace, who) -> trace.get(who, "tail_worst") / 1000)
                .print("Microseconds for the slowest warm call");
    }

    private void footprint() {
        new Table().each(JAVA_AND_PEERS, "%.3f", (trace, who) -> trace.footprint(who, asRecorded(trace)))
                .add("Over the tightest peer", "%.3f",
                        trace -> trace.footprint(JAVA, asRecorded(trace)) / trace.tightest(asRecorded(trace)))
                .add("Live MiB", "%.0f", trace -> trace.liveBytes() / MIB)
                .add(new Column<>("lazyfree fits in 1.1x", trace -> Double.isNaN(trace.get(JAVA, "limit_fits"))
                        ? "-" : trace.get(JAVA, "limit_fits") == 1 ? "yes" : "no"))
                .print("Peak device memory over peak live bytes");
        new Table().add("Over live bytes", "%.3f", trace -> trace.footprint(JAVA, Measure.FRUGAL))
                .add("Warm ns", "%.0f", trace -> trace.nanos(JAVA, Measure.FRUGAL))
                .add("Times as fast as cudaMallocAsync", "%.2f",
                        trace -> trace.nanos(Contender.ASYNC, Measure.DEFAULT) / trace.nanos(JAVA, Measure.FRUGAL))
                .print("With `frugal`");
    }

    /** A trace of several streams is not replayed on the default one. */
    private static Measure asRecorded(TraceResult trace) {
        return Double.isNaN(trace.nanos(JAVA, Measure.DEFAULT)) ? Measure.STREAM : Measure.DEFAULT;
    }

    private static void pipeline(TraceResult trace) {
        record Row(String title, Contender who, Measure measure) {}
        List<Row> rows = new ArrayList<>();
        Stream.of(Route.PIPELINE, Route.C_PIPELINE, Route.RAW_PIPELINE, Route.C_RAW_PIPELINE).forEach(route ->
                rows.add(new Row(route.title.replace("Pipeline", "lazyfree"), route.caller, route.measure)));
        PEERS.forEach(peer -> rows.add(new Row(peer.title(), peer, Measure.PIPELINE)));
        Tables.print("One thread allocates the sizes of " + trace.name() + ", and another frees", rows,
                new Column<>("Allocator", Row::title), List.of(
                        Column.of("ns a block", "%.0f", row -> trace.nanos(row.who(), row.measure())),
                        Column.of("Peak MiB", "%.0f",
                                row -> trace.footprint(row.who(), row.measure()) * trace.liveBytes() / MIB)));
    }

    private static void threads(TraceResult trace) {
        Tables.print("Millions of operations a second, each thread replaying " + trace.name() + " on its own stream",
                Arrays.stream(Crowd.COUNTS).mapToObj(Integer::toString).toList(),
                new Column<>("Threads", count -> count),
                JAVA_AND_PEERS.stream().map(who -> Column.<String>of(
                        who.title(), "%.1f", count -> trace.get(who, Measure.THREADS.figure(count)))).toList());
    }

    /** A table with a row for each trace. */
    private final class Table {
        private final List<Column<TraceResult>> columns = new ArrayList<>();

        Table add(Column<TraceResult> column) {
            columns.add(column);
            return this;
        }

        Table add(String title, String format, ToDoubleFunction<TraceResult> figure) {
            return add(Column.of(title, format, figure));
        }

        Table each(List<Contender> contenders, String format, ToDoubleBiFunction<TraceResult, Contender> figure) {
            contenders.forEach(who -> add(who.title(), format, trace -> figure.applyAsDouble(trace, who)));
            return this;
        }

        Table times(List<Contender> contenders, Measure measure) {
            return each(contenders, "%.0f", (trace, who) -> trace.nanos(who, measure));
        }

        Table routes(Route... routes) {
            Arrays.stream(routes).forEach(route -> add(route.title, "%.1f", route::nanos));
            return this;
        }

        void print(String title) {
            Tables.print(title, results.traces(),
                    new Column<>("Trace", trace -> trace.name() + (trace.inMeans() ? "" : " †")), columns);
        }
    }
}
