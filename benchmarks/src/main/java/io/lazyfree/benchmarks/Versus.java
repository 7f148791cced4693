package io.lazyfree.benchmarks;

import io.lazyfree.Gpus;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * Replays a folder of traces through this build and an earlier one, which take turns in fresh processes.
 *
 * <p>Usage: {@code Versus EARLIER.jar TRACES gpu|simulated [TURNS]}. Each figure is the median of the turns.
 */
public final class Versus {
    private static final String THREADS = "16";

    private final List<List<String>> builds;
    private final int turns;
    private final Path file;

    private record Turn(Map<String, Double> earlier, Map<String, Double> now) {}

    private Versus(String earlier, String device, int turns, Path file) {
        this.builds = List.of(Processes.java(List.of(earlier), Replay.class, device),
                Processes.java(List.of(), Replay.class, device));
        this.turns = turns;
        this.file = file;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        // The JVM would pass over a missing jar, and this build would be compared with itself.
        if (!Files.isRegularFile(Path.of(args[0]))) {
            throw new IllegalArgumentException("there is no jar " + args[0]);
        }
        System.out.println("This build against " + args[0] + ", on the "
                + (args[2].equals("simulated") ? "simulated device" : Gpus.list().get(0)));
        Path file = Files.createTempFile("lazyfree-", ".steps");
        try {
            new Versus(args[0], args[2], args.length > 3 ? Integer.parseInt(args[3]) : 3, file).run(Path.of(args[1]));
        } finally {
            Files.delete(file);
        }
    }

    private void run(Path folder) throws IOException, InterruptedException {
        Tables.header("Trace", List.of("Warm ns, earlier", "Now", "Ratio", "Footprint, earlier", "Now", "Ratio",
                "Driver calls from pass 3, earlier", "Now"));
        List<Path> traces = Traces.in(folder);
        Path smallest = traces.get(0);
        long leastLive = Long.MAX_VALUE;
        for (Path trace : traces) {
            Steps steps = Traces.read(trace);
            List<Turn> results = measure(steps, Measure.DEFAULT);
            List<String> cells = new ArrayList<>(cells(results, "default_ns", 1, "%.1f"));
            cells.addAll(cells(results, "default_bytes", steps.peakLiveBytes(), "%.3f"));
            cells.addAll(cells(results, "default_calls", 1, "%.0f").subList(0, 2));
            Tables.row(Traces.name(trace), cells);
            smallest = steps.peakLiveBytes() < leastLive ? trace : smallest;
            leastLive = Math.min(leastLive, steps.peakLiveBytes());
        }
        Tables.header(THREADS + " threads", List.of("Million operations a second, earlier", "Now", "Ratio"));
        Tables.row(Traces.name(smallest),
                cells(measure(Traces.read(smallest), Measure.THREADS), Measure.THREADS.figure(THREADS), 1, "%.1f"));
    }

    private List<Turn> measure(Steps steps, Measure measure) throws IOException, InterruptedException {
        steps.save(file);
        List<Turn> results = new ArrayList<>();
        while (results.size() < turns) {
            List<Map<String, Double>> figures = Processes.measure(builds.stream().map(build ->
                    Stream.concat(build.stream(), Stream.of(file.toString(), measure.toString())).toList()).toList());
            results.add(new Turn(figures.get(0), figures.get(1)));
        }
        return results;
    }

    private static List<String> cells(List<Turn> results, String figure, double unit, String format) {
        double earlier = median(results.stream().map(Turn::earlier).toList(), figure) / unit;
        double now = median(results.stream().map(Turn::now).toList(), figure) / unit;
        return List.of(
                Tables.number(format, earlier), Tables.number(format, now), Tables.number("%.2f", now / earlier));
    }

    private static double median(List<Map<String, Double>> runs, String figure) {
        double[] values = runs.stream().mapToDouble(run -> run.getOrDefault(figure, Double.NaN)).sorted().toArray();
        return (values[values.length / 2] + values[(values.length - 1) / 2]) / 2;
    }
}
