package io.lazyfree.benchmarks;

import io.lazyfree.Gpus;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Replays a folder of traces through lazyfree and its peers, each time in a fresh process.
 *
 * <p>Usage: {@code Comparison TRACES [PEERS [CHART.svg]]}. Without the folder of the peers' programs,
 * lazyfree runs alone on the simulated device.
 */
public final class Comparison {
    static final int[] THREAD_COUNTS = {1, 4, 8, 16};
    static final String LAZYFREE = "lazyfree";
    static final String ASYNC = "cudaMallocAsync";
    static final String ARENA = "RMM arena";

    private static final int COLD_RUNS = 3;

    /** Each allocator's command, to which a mode and a file of steps are added. */
    private final Map<String, List<String>> commands = new LinkedHashMap<>();

    private Comparison(@Nullable Path peers) {
        commands.put(LAZYFREE, Processes.java(List.of(), Replay.class, peers == null ? "simulated" : "gpu"));
        if (peers != null) {
            String rmm = peers.resolve("rmm").toString();
            String torch = peers.resolve("torch").toString();
            commands.put("RMM pool", List.of(rmm, "pool"));
            commands.put(ARENA, List.of(rmm, "arena"));
            commands.put(ASYNC, List.of(peers.resolve("async").toString(), "default"));
            commands.put("PyTorch", List.of(torch, "default"));
            commands.put("PyTorch expandable", List.of(torch, "expandable"));
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Comparison comparison = new Comparison(args.length > 1 ? Path.of(args[1]) : null);
        System.out.println(args.length > 1 ? Gpus.list().get(0) : "lazyfree alone, on the simulated device");
        List<Path> traces = Traces.in(Path.of(args[0]));
        List<TraceResult> results = new ArrayList<>();
        Path file = Files.createTempFile("lazyfree-", ".steps");
        try {
            for (Path trace : traces) {
                Steps steps = Traces.read(trace);
                steps.save(file);
                results.add(new TraceResult(Traces.name(trace), steps.peakLiveBytes(), comparison.measure(file)));
            }
            Tables.printTraces(results);
            if (args.length > 2) {
                Files.writeString(Path.of(args[2]), Chart.draw(results, Gpus.list().get(0).name()));
            }
            comparison.measureThreads(traces, results, file);
        } finally {
            Files.delete(file);
        }
    }

    private Map<String, Map<String, Double>> measure(Path steps) throws IOException, InterruptedException {
        Map<String, Map<String, Double>> figures = runAll("trace", steps);
        // A cold pass happens once a process, so the two that are compared get more processes.
        for (String name : commands.containsKey(ASYNC) ? List.of(LAZYFREE, ASYNC) : List.<String>of()) {
            List<Double> cold = new ArrayList<>(List.of(figures.get(name).getOrDefault("cold_ms", Double.NaN)));
            while (cold.size() < COLD_RUNS) {
                cold.add(run(name, "cold", steps).getOrDefault("cold_ms", Double.NaN));
            }
            figures.get(name).put("cold_ms", cold.stream().sorted().toList().get(COLD_RUNS / 2));
        }
        return figures;
    }

    /** Uses the trace with the least live memory, so that 16 copies of it fit the device. */
    private void measureThreads(List<Path> traces, List<TraceResult> results, Path file)
            throws IOException, InterruptedException {
        int least = 0;
        for (int i = 1; i < results.size(); i++) {
            least = results.get(i).liveBytes() < results.get(least).liveBytes() ? i : least;
        }
        Traces.read(traces.get(least)).save(file);
        Tables.printThreads(results.get(least).name(), runAll("threads", file));
    }

    private Map<String, Map<String, Double>> runAll(String mode, Path steps) throws IOException, InterruptedException {
        Map<String, Map<String, Double>> figures = new LinkedHashMap<>();
        for (String name : commands.keySet()) {
            figures.put(name, run(name, mode, steps));
        }
        return figures;
    }

    private Map<String, Double> run(String name, String mode, Path steps) throws IOException, InterruptedException {
        return Processes.measure(commands.get(name), mode, steps.toString());
    }
}
