package io.lazyfree.suite;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * What a script printed.
 *
 * @param results each result's shape and cells, by name
 * @param error why the script stopped, or null
 * @param planned how many instructions were compiled for the GPU, if {@code -stats} said so
 * @param fallbacks how many of those ran on the CPU
 */
record Outcome(Map<String, Matrix> results, @Nullable String error, long planned, long fallbacks) {
    private static final Pattern FALLBACKS = Pattern.compile("lazyfree CPU fallbacks:\\s+(\\d+) of (\\d+)");

    record Matrix(String shape, double[] cells) {}

    static Outcome of(List<String> lines, @Nullable String error) {
        Map<String, Matrix> results = new LinkedHashMap<>();
        long planned = 0;
        long fallbacks = 0;
        for (String line : lines) {
            Matcher counts = FALLBACKS.matcher(line);
            if (line.startsWith(Script.RESULT)) {
                String[] fields = line.split(" +");
                double[] cells = Arrays.stream(fields).skip(3).mapToDouble(Double::parseDouble).toArray();
                results.put(fields[1], new Matrix(fields[2], cells));
            } else if (counts.find()) {
                fallbacks = Long.parseLong(counts.group(1));
                planned = Long.parseLong(counts.group(2));
            }
        }
        return new Outcome(
                results, error == null && results.isEmpty() ? "it printed no result" : error, planned, fallbacks);
    }

    /**
     * Names the first wrong cell of each result. A cell may be off by the tolerance times the sum of its own magnitude,
     * its matrix's mean one, both on the CPU, and {@code scale}. NaN and infinities must be the same.
     */
    List<String> differences(Outcome reference, double tolerance, double scale) {
        List<String> differences = new ArrayList<>();
        reference.results.forEach((name, expected) -> {
            Matrix actual = results.get(name);
            if (actual == null || !actual.shape.equals(expected.shape)) {
                String found = actual == null ? "missing" : actual.shape;
                differences.add(name + " is " + found + ", not " + expected.shape);
                return;
            }
            double mean = Arrays.stream(expected.cells).filter(Double::isFinite).map(Math::abs).average().orElse(0);
            for (int i = 0; i < expected.cells.length; i++) {
                double want = expected.cells[i];
                double got = actual.cells[i];
                if (Double.isFinite(want) ? !(Math.abs(got - want) <= tolerance * (Math.abs(want) + mean + scale))
                        : Double.compare(got, want) != 0) {
                    differences.add(name + "[" + i + "] is " + got + ", not " + want);
                    return;
                }
            }
        });
        return differences;
    }
}
