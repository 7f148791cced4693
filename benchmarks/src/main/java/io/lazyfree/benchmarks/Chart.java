package io.lazyfree.benchmarks;

import java.util.List;
import java.util.Locale;
import java.util.function.ToDoubleBiFunction;
import java.util.stream.Stream;

/** Draws the comparison as panels of bars, each a geometric mean over the traces. */
final class Chart {
    private static final int ROW = 26;
    private static final int HEAD = 56;
    private static final int LEFT = 212;
    private static final List<Contender> CONTENDERS =
            Stream.concat(Stream.of(Contender.JAVA), Contender.PEERS.stream()).toList();

    private final StringBuilder svg = new StringBuilder();

    private record Bar(double value, boolean ours) {}

    private Chart() {}

    static String draw(Results results, String card) {
        Results headline = results.of(Route.ADDRESSES);
        List<Route> routes = List.of(Route.values());
        int lower = HEAD + ROW * CONTENDERS.size() + 8;
        int height = lower + HEAD + ROW * routes.size() + 32;
        Chart chart = new Chart();
        chart.add("<svg xmlns='http://www.w3.org/2000/svg' width='820' height='%d' font-family='sans-serif'"
                + " font-size='14' fill='#1f2933'>%n<rect width='820' height='%d' fill='white'/>%n", height, height);
        chart.names(0, CONTENDERS.stream().map(Contender::title).toList());
        chart.title(LEFT, 0, "Time per operation", "shorter is better");
        chart.bars(LEFT, 0, 210, "%.0f ns", means(headline, (trace, who) -> trace.nanos(who, Measure.DEFAULT)));
        chart.title(520, 0, "Device memory over live bytes", "shorter is better");
        chart.bars(520, 0, 210, "%.2f x", means(headline, (trace, who) -> trace.footprint(who, Measure.DEFAULT)));
        chart.names(lower, routes.stream().map(route -> route.title).toList());
        chart.title(LEFT, lower, "Times as fast as the fastest peer", "longer is better; grey is slower than a peer");
        chart.bars(LEFT, lower, 518, "%.1f x", routes.stream().map(route -> results.of(route).mean(route::speedUp))
                .map(ratio -> new Bar(ratio, ratio >= 1)).toList());
        chart.add("<text x='16' y='%d' font-size='12' fill='#616e7c'>Geometric means over %d traces (pinned memory %d,"
                + " pipeline %d), %s. lazyfree is called from Java unless marked.</text>%n</svg>%n", height - 12,
                headline.traces().size(), results.of(Route.PINNED).traces().size(),
                results.of(Route.PIPELINE).traces().size(), card);
        return chart.svg.toString();
    }

    private static List<Bar> means(Results results, ToDoubleBiFunction<TraceResult, Contender> figure) {
        return CONTENDERS.stream()
                .map(who -> new Bar(results.mean(trace -> figure.applyAsDouble(trace, who)), who == Contender.JAVA))
                .toList();
    }

    private void names(int top, List<String> names) {
        for (int i = 0; i < names.size(); i++) {
            int y = top + HEAD + ROW * i;
            add("<text x='%d' y='%d' text-anchor='end'>%s</text>%n", LEFT - 12, y + 14, names.get(i));
        }
    }

    private void title(int x, int top, String title, String hint) {
        add("<text x='%d' y='%d' font-weight='bold'>%s</text>%n", x, top + 26, title);
        add("<text x='%d' y='%d' font-size='12' fill='#616e7c'>%s</text>%n", x, top + 44, hint);
    }

    private void bars(int x, int top, int longest, String label, List<Bar> bars) {
        double most = bars.stream().mapToDouble(Bar::value).filter(Double::isFinite).max().orElse(1);
        for (int i = 0; i < bars.size(); i++) {
            Bar bar = bars.get(i);
            boolean known = Double.isFinite(bar.value());
            double width = known ? longest * bar.value() / most : 0;
            int y = top + HEAD + ROW * i;
            add("<rect x='%d' y='%d' width='%.1f' height='18' fill='%s'/><text x='%.1f' y='%d'>%s</text>%n",
                    x, y, width, bar.ours() ? "#0b7a5b" : "#9aa5b1", x + width + 6, y + 14,
                    known ? Tables.number(label, bar.value()) : "not compared");
        }
    }

    private void add(String pattern, Object... values) {
        svg.append(String.format(Locale.ROOT, pattern, values));
    }
}
