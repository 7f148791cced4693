package io.lazyfree.benchmarks;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.profile.GCProfiler;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;

/**
 * Runs every Java benchmark that needs no GPU.
 *
 * <p>Usage: {@code HostBenchmarks AGENT.jar TRACES [jmh|memory|costs|tasks|footprint|traces ...]}
 */
public final class HostBenchmarks {
    private HostBenchmarks() {}

    public static void main(String[] args) throws RunnerException, IOException, InterruptedException {
        List<String> parts = args.length > 2 ? Arrays.asList(args).subList(2, args.length)
                : List.of("jmh", "memory", "costs", "tasks", "footprint", "traces");
        if (parts.contains("jmh")) {
            System.out.println("| Benchmark | ns per pair | Java garbage, bytes per pair |\n|---|--:|--:|");
            jmh(PoolBenchmark.class, "pool, simulated device");
            jmh(CacheBenchmark.class, "cache");
            jmh(SystemDsBenchmark.class, "SystemDS's class, stock");
            jmh(SystemDsBenchmark.class, "SystemDS's class, lazyfree", "-javaagent:" + args[0]);
        }
        if (parts.contains("memory")) {
            // A heap that is resident from the start leaves only native memory to change.
            String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
            new ProcessBuilder(java, "-Xms64m", "-Xmx64m", "-XX:+AlwaysPreTouch", "-cp",
                    System.getProperty("java.class.path"), HostMemory.class.getName()).inheritIO().start().waitFor();
        }
        if (parts.contains("costs")) {
            Costs.main(new String[0]);
        }
        if (parts.contains("tasks")) {
            TaskCosts.main(new String[0]);
        }
        if (parts.contains("footprint")) {
            Footprint.print(Path.of(args[1]), false);
        }
        if (parts.contains("traces")) {
            Comparison.run(args[1]);
        }
    }

    private static void jmh(Class<?> benchmark, String title, String... jvmArguments) throws RunnerException {
        TimeValue iteration = TimeValue.milliseconds(200);
        for (RunResult result : new Runner(new OptionsBuilder().include(benchmark.getName())
                .mode(Mode.AverageTime).timeUnit(TimeUnit.NANOSECONDS).forks(3).jvmArgsAppend(jvmArguments)
                // Otherwise whoever makes garbage also pays for the first touch of each page of the heap.
                .jvmArgsPrepend("-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch")
                .warmupIterations(6).warmupTime(iteration).measurementIterations(10).measurementTime(iteration)
                .addProfiler(GCProfiler.class).verbosity(VerboseMode.SILENT).shouldFailOnError(true).build()).run()) {
            String blocks = result.getParams().getParam("liveBlocks");
            System.out.printf(Locale.ROOT, "| %s: %s | %.0f +- %.0f | %.0f |%n", title,
                    result.getPrimaryResult().getLabel() + (blocks == null ? "" : " of " + blocks),
                    result.getPrimaryResult().getScore(), result.getPrimaryResult().getScoreError(),
                    result.getSecondaryResults().get("gc.alloc.rate.norm").getScore());
        }
    }
}
