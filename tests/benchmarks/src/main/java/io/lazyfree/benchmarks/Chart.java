package io.lazyfree.benchmarks;

import java.util.List;
import java.util.Locale;
import java.util.function.ToDoubleBiFunction;

/** Draws the comparison as two panels of bars, each a geometric mean over the traces. */
final class Chart {
    private static final int ROW = 30;
    private static final int TOP = 62;
    private static final int BAR = 230;

    private Chart() {}

    static String draw(List<TraceResult> results, String card) {
        List<String> names = List.copyOf(results.get(0).figures().keySet());
        int height = TOP + ROW * names.size() + 36;
        StringBuilder svg = new StringBuilder(format("<svg xmlns='http://www.w3.org/2000/svg' width='820' height='%d'"
                + " font-family='sans-serif' font-size='14' fill='#1f2933'>%n"
                + "<rect width='820' height='%d' fill='white'/>%n", height, height));
        for (int i = 0; i < names.size(); i++) {
            svg.append(format("<text x='160' y='%d' text-anchor='end'>%s</text>%n", TOP + ROW * i + 15, names.get(i)));
        }
        panel(svg, 172, "Time per operation", "%.0f ns", results, (result, name) -> result.get(name, "warm_ns"));
        panel(svg, 500, "Device memory over live bytes", "%.2f x", results, TraceResult::footprint);
        svg.append(format("<text x='16' y='%d' font-size='12' fill='#616e7c'>Geometric means over %d traces, %s."
                + " lazyfree is called from Java, the others from C++.</text>%n", height - 12, results.size(), card));
        return svg.append("</svg>\n").toString();
    }

    private static void panel(StringBuilder svg, int x, String title, String label, List<TraceResult> results,
            ToDoubleBiFunction<TraceResult, String> figure) {
        List<Double> means = results.get(0).figures().keySet().stream().map(name -> Math.exp(results.stream()
                .mapToDouble(result -> Math.log(figure.applyAsDouble(result, name))).average().orElseThrow())).toList();
        double most = means.stream().filter(Double::isFinite).max(Double::compare).orElse(1.0);
        svg.append(format("<text x='%d' y='28' font-weight='bold'>%s</text>%n", x, title));
        svg.append(format("<text x='%d' y='46' font-size='12' fill='#616e7c'>shorter is better</text>%n", x));
        for (int i = 0; i < means.size(); i++) {
            boolean known = Double.isFinite(means.get(i));
            double width = known ? BAR * means.get(i) / most : 0;
            svg.append(format("<rect x='%d' y='%d' width='%.1f' height='20' fill='%s'/>",
                    x, TOP + ROW * i, width, i == 0 ? "#0b7a5b" : "#9aa5b1"));
            svg.append(format("<text x='%.1f' y='%d'>%s</text>%n",
                    x + width + 6, TOP + ROW * i + 15, known ? format(label, means.get(i)) : "not compared"));
        }
    }

    private static String format(String pattern, Object... values) {
        return String.format(Locale.ROOT, pattern, values);
    }
}
