package io.lazyfree.tools;

import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.Gpus;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.report.Report;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Demand;
import io.lazyfree.tools.trace.Trace;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.Optional;

/** What {@code ./dev demo} runs: one trace through a pool, beside what a plain size-keyed cache would do. */
final class Demo {
    private static final long SIMULATED_CAPACITY = 80L << 30;
    private static final String ROW = "%-26s%18s%20s%n";

    private Demo() {}

    public static void main(String[] args) {
        int code;
        try {
            code = run(Path.of(args[0]), Gpus.whyUnavailable(), new PrintWriter(System.out, true));
        } catch (IOException | GpuDriverException | UnsupportedOperationException e) {
            Main.complain(new PrintWriter(System.err, true), String.valueOf(e.getMessage()));
            code = e instanceof IOException ? Main.BAD_INPUT : Main.NO_DEVICE;
        }
        System.exit(code);
    }

    static int run(Path file, Optional<String> whyNoGpu, PrintWriter out) throws IOException {
        GpuPoolBuilder builder = GpuPool.builder();
        whyNoGpu.ifPresent(why -> builder.simulated(SIMULATED_CAPACITY));
        try (Trace trace = Trace.load(file, Progress.silent()); GpuPool pool = builder.build()) {
            Replay.Mode mode =
                    Replay.Mode.of(whyNoGpu.isPresent() ? Replay.Streams.SIMULATED : Replay.Streams.DEFAULT_ONLY);
            Report.Setup setup = Report.Setup.of(pool, mode);
            whyNoGpu.ifPresent(why -> out.println("No GPU here: " + why));
            out.println("Replaying " + trace.name() + " on the " + (setup.simulated() ? "" : "GPU ") + setup.device());
            Replay.Outcome outcome =
                    Replay.run(trace, pool, mode, Replay.Observer.NONE, Progress.silent(), "replaying");
            Report report = new Report(trace, setup, outcome, null);
            if (report.ranOutOfMemory()) {
                out.println(report.text());
                return Main.OUT_OF_MEMORY;
            }
            compare(outcome.stats(), trace.demand(), out);
            return Main.OK;
        }
    }

    private static void compare(PoolStats stats, Demand demand, PrintWriter out) {
        long live = demand.peakLiveBytes();
        out.println();
        out.printf(ROW, "", "lazyfree", "size-keyed cache");
        out.printf(ROW, "Allocations", Text.count(stats.allocations()), Text.count(demand.allocations()));
        out.printf(ROW, "Reused memory", share(stats.reuses(), stats.allocations()),
                share(demand.sizeKeyedHits(), demand.allocations()));
        out.printf(ROW, "Driver calls", Text.count(stats.driverCalls()),
                Text.count(demand.allocations() - demand.sizeKeyedHits()));
        out.printf(ROW, "Peak live", Text.size(stats.peakLiveBytes()), Text.size(live));
        out.printf(ROW, "Peak footprint", Text.size(stats.peakReservedBytes()), Text.size(demand.sizeKeyedBytes()));
        out.printf(ROW, "Footprint over live", Text.ratio(stats.peakReservedBytes(), live) + " x",
                Text.ratio(demand.sizeKeyedBytes(), live) + " x");
        out.println();
        out.println("The size-keyed cache reuses a block only for its exact size, and gives none back.");
        out.println("Its column is computed from the trace, not allocated, and leaves out the driver's rounding.");
    }

    private static String share(long part, long whole) {
        return Text.count(part) + " (" + Text.percent(part, whole) + ")";
    }
}
