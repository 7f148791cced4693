package io.lazyfree.benchmarks;

import io.lazyfree.Gpus;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** Decides what is measured on which trace, and gives each allocator a fresh process for each trace. */
@Command(name = "compare.sh", description = "Replays a folder of traces through lazyfree and its peers.")
public final class Comparison implements Callable<Integer> {
    private static final int FIRST_PASSES = 3;
    /** Pinning takes the driver about a second for a few GiB. */
    private static final long MOST_PINNED_BYTES = 1L << 30;

    @Parameters(paramLabel = "TRACES", description = "Those in its subfolders are left out of the means.")
    private Path folder = Path.of("");

    @Option(names = "--programs", hidden = true)
    private @Nullable Path programs;

    @Option(names = "--chart", paramLabel = "FILE", description = "Also draw the chart, as SVG.")
    private @Nullable Path chart;

    @Option(names = "--alone", description = "Leave out the peers.")
    private boolean alone;

    @Option(names = "--measures", split = ",", paramLabel = "NAME", description = "Only: ${COMPLETION-CANDIDATES}.")
    private Set<Measure> chosen = EnumSet.allOf(Measure.class);

    @Option(names = "--match", paramLabel = "REGEX", description = "Only the traces with this in their names.")
    private Pattern match = Pattern.compile("");

    @Option(names = "--help", usageHelp = true, description = "Show this.")
    private boolean help;

    private record Trace(String name, boolean inMeans, Steps steps) {}

    private Comparison() {}

    public static void main(String[] args) {
        System.exit(run(args));
    }

    /** Without {@code --programs}, the folder of the C++ programs, lazyfree runs alone on the simulated device. */
    static int run(String... args) {
        return new CommandLine(new Comparison()).execute(args);
    }

    @Override
    public Integer call() throws IOException, InterruptedException {
        System.out.println(programs == null ? "# lazyfree alone, on the simulated device"
                : "# The traces on an " + Gpus.list().get(0).name());
        System.out.println("\n[The method](../README.md#traces) explains each figure.");
        List<Trace> traces = new ArrayList<>();
        for (Path file : Traces.in(folder)) {
            if (match.matcher(Traces.name(file)).find()) {
                Steps steps = Traces.read(file);
                traces.add(new Trace(
                        Traces.name(file), folder.equals(file.getParent()) && steps.streamCount() == 1, steps));
            }
        }
        traces.sort(Comparator.comparing(trace -> !trace.inMeans()));
        // Threads replay the trace with the least live memory, so that 16 copies of it fit the device.
        Trace smallest = traces.stream().filter(Trace::inMeans)
                .min(Comparator.comparingLong(trace -> trace.steps().peakLiveBytes())).orElse(null);
        List<TraceResult> measured = new ArrayList<>();
        for (Trace trace : traces) {
            long start = System.nanoTime();
            measured.add(measure(trace, plan(trace, trace == smallest)));
            System.err.println(trace.name() + Tables.number(" took %.1f s", (System.nanoTime() - start) / 1e9));
        }
        Results results = new Results(measured);
        new Report(results).print();
        if (chart != null) {
            Files.writeString(chart, Chart.draw(results, programs == null ? "simulated" : Gpus.list().get(0).name()));
        }
        if (chosen.contains(Measure.ROUNDS)) {
            Rounds.print(programs != null, programs == null || alone ? null : programs.resolve("rounds"));
        }
        return 0;
    }

    private Set<Measure> plan(Trace trace, boolean smallest) {
        Set<Measure> plan;
        if (trace.steps().streamCount() > 1) {
            plan = EnumSet.of(Measure.STREAM, Measure.RAW);
        } else if (!trace.inMeans()) {
            plan = EnumSet.of(Measure.DEFAULT, Measure.FRUGAL, Measure.LIMIT);
        } else {
            plan = EnumSet.range(Measure.DEFAULT, smallest ? Measure.THREADS : Measure.PINNED);
        }
        if (trace.steps().peakLiveBytes() > MOST_PINNED_BYTES) {
            plan.remove(Measure.PINNED);
        }
        plan.retainAll(chosen);
        if (plan.contains(Measure.TAIL) || plan.contains(Measure.FIRST)) {
            plan.add(Measure.DEFAULT);
        }
        return plan;
    }

    private TraceResult measure(Trace trace, Set<Measure> plan) throws IOException, InterruptedException {
        Path file = Files.createTempFile("lazyfree-", ".steps");
        file.toFile().deleteOnExit();
        trace.steps().save(file);
        List<Contender> contenders = Stream.of(Contender.values())
                .filter(who -> who == Contender.JAVA || programs != null && (who == Contender.C || !alone))
                .filter(who -> !Collections.disjoint(who.measures(), plan)).toList();
        List<List<String>> commands = new ArrayList<>();
        for (Contender who : contenders) {
            commands.add(command(who, file, who.measures().stream().filter(plan::contains)));
        }
        // A first pass happens once a process, and a JVM's varies most.
        for (int i = 1; plan.contains(Measure.FIRST) && i < FIRST_PASSES; i++) {
            commands.add(command(Contender.JAVA, file, Stream.of(Measure.FIRST)));
        }
        List<Map<String, Double>> printed = Processes.measure(commands);
        Map<Contender, Map<String, Double>> figures = new EnumMap<>(Contender.class);
        for (int i = 0; i < contenders.size(); i++) {
            figures.put(contenders.get(i), new HashMap<>(printed.get(i)));
        }
        if (plan.contains(Measure.FIRST)) {
            figures.get(Contender.JAVA).computeIfPresent("default_first", (name, first) -> Stream.concat(
                    Stream.of(first), printed.stream().skip(contenders.size())
                            .map(extra -> extra.getOrDefault("first_first", Double.NaN)))
                    .sorted().toList().get(FIRST_PASSES / 2));
        }
        return new TraceResult(trace.name(), trace.inMeans(), trace.steps().peakLiveBytes(), figures);
    }

    private List<String> command(Contender who, Path steps, Stream<Measure> measures) {
        List<String> command = new ArrayList<>(who == Contender.JAVA || programs == null
                ? Processes.java(List.of(), Replay.class, programs == null ? "simulated" : "gpu")
                : who.command(programs));
        command.add(steps.toString());
        measures.map(Measure::toString).forEach(command::add);
        return command;
    }
}
