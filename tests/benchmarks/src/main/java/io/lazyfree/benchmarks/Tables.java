package io.lazyfree.benchmarks;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Function;
import java.util.function.ToDoubleBiFunction;

/** Prints the comparison as Markdown. */
final class Tables {
    private Tables() {}

    static void printTraces(List<TraceResult> results) {
        print("Warm nanoseconds per operation", results, "%.0f", (result, name) -> result.get(name, "warm_ns"),
                List.of("Against the fastest peer"), result -> List.of(number("%.1fx", result.speedUp())));
        double mean = Math.exp(results.stream().mapToDouble(it -> Math.log(it.speedUp())).average().orElseThrow());
        if (Double.isFinite(mean)) {
            System.out.println("\nGeometric mean: " + number("%.2f", mean) + " times as fast as the fastest peer");
        }
        print("Peak device memory over peak live bytes", results, "%.3f", TraceResult::footprint,
                List.of("Live MiB", "lazyfree fits in 1.1x"), result -> List.of(
                        number("%.0f", result.liveBytes() / 1048576.0),
                        result.get(Comparison.LAZYFREE, "fits_tight") == 1 ? "yes" : "no"));
        print("Milliseconds for the first pass", results, "%.1f", (result, name) -> result.get(name, "cold_ms"),
                List.of("lazyfree's driver calls from pass 3"),
                result -> List.of(number("%.0f", result.get(Comparison.LAZYFREE, "late_calls"))));
    }

    static void printThreads(String trace, Map<String, Map<String, Double>> figures) {
        System.out.println("\nMillions of operations a second, each thread replaying " + trace + " on its own stream");
        header("Threads", figures.keySet().stream().toList());
        Arrays.stream(Comparison.THREAD_COUNTS).forEach(count -> row(Integer.toString(count), figures.values().stream()
                .map(measured -> number("%.1f", measured.getOrDefault("mops_" + count, Double.NaN))).toList()));
    }

    private static void print(String title, List<TraceResult> results, String format,
            ToDoubleBiFunction<TraceResult, String> figure, List<String> extraNames,
            Function<TraceResult, List<String>> extra) {
        System.out.println("\n" + title);
        List<String> names = new ArrayList<>(results.get(0).figures().keySet());
        names.addAll(extraNames);
        header("Trace", names);
        for (TraceResult result : results) {
            List<String> cells = new ArrayList<>();
            result.figures().keySet().forEach(name -> cells.add(number(format, figure.applyAsDouble(result, name))));
            cells.addAll(extra.apply(result));
            row(result.name(), cells);
        }
    }

    static void header(String first, List<String> names) {
        System.out.println();
        row(first, names);
        System.out.println("|---" + "|--:".repeat(names.size()) + "|");
    }

    static void row(String first, List<String> cells) {
        System.out.println("| " + first + " | " + String.join(" | ", cells) + " |");
    }

    static String number(String format, double value) {
        return Double.isFinite(value) ? String.format(Locale.ROOT, format, value) : "-";
    }
}
