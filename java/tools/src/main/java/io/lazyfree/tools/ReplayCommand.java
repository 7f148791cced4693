package io.lazyfree.tools;

import io.lazyfree.GpuPool;
import io.lazyfree.Gpus;
import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.report.HtmlPage;
import io.lazyfree.tools.report.Json;
import io.lazyfree.tools.report.Report;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.TimeLimit;
import io.lazyfree.tools.trace.Trace;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.logging.Logger;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

@Command(name = "replay", description = {"Runs an allocation trace through a pool, on a GPU or a simulated device.",
    "A trace that holds its job's options runs with those, and needs no GPU."})
final class ReplayCommand implements Callable<Integer> {
    /** Held here, because the JDK forgets a logger's filter with the logger. */
    private static final Logger POOLS_LOG = Logger.getLogger("io.lazyfree");

    @Spec
    private CommandSpec spec;

    @Parameters(paramLabel = "TRACE",
            description = "A trace, a dump, a log with RMM's rows or a PyTorch memory snapshot, gzipped or not.")
    private Path file;

    @Option(names = "--snapshot-device", paramLabel = "N",
            description = "Which device of a PyTorch snapshot. Default: one that ran out of memory, or that used most.")
    private @Nullable Integer snapshotDevice;

    @Option(names = "--find-limit", negatable = true, defaultValue = "true", fallbackValue = "true",
            description = "Search for the smallest limit at which the trace completes. On by default.")
    private boolean findLimit;

    @Option(names = "--no-time-limit", description = "Let a file of less than 1 MiB take any time.")
    private boolean noTimeLimit;

    @Option(names = "--json", description = "Print the result as JSON.")
    private boolean json;

    @Option(names = "--html", paramLabel = "FILE", description = "Also write a self-contained page with charts.")
    private @Nullable Path html;

    @Option(names = {"-q", "--quiet"}, description = "Show no progress.")
    private boolean quiet;

    @Override
    public Integer call() throws IOException {
        PrintWriter err = spec.commandLine().getErr();
        PoolFlags flags = new PoolFlags(spec.commandLine().getParseResult());
        if (html != null) {
            HtmlPage.checkTarget(html);
        }
        Progress progress = quiet ? Progress.silent() : new Progress(err, System::nanoTime);
        TimeLimit timeLimit = noTimeLimit ? TimeLimit.none() : TimeLimit.forThisThread();
        try (Trace trace = Trace.load(file, snapshotDevice, timeLimit, progress)) {
            PoolChoice choice = new PoolChoice(flags, trace);
            Optional<String> noGpu = choice.isSimulated() ? Optional.empty() : Gpus.whyUnavailable();
            if (noGpu.isPresent()) {
                Main.complain(err, "no GPU to replay on: " + noGpu.get());
                err.println(choice.knowsJob() ? "To replay without one, leave out --device."
                        : "To replay without one, add --simulated SIZE, such as --simulated 80g.");
                return Main.NO_DEVICE;
            }
            if (!choice.isSimulated()) {
                // A real driver takes as long as it took in the job.
                timeLimit.lift();
            }
            return replay(trace, choice, progress).ranOutOfMemory() ? Main.OUT_OF_MEMORY : Main.OK;
        }
    }

    private Report replay(Trace trace, PoolChoice choice, Progress progress) throws IOException {
        // A pool logs each failure, but these are the result, or a trial of the search.
        POOLS_LOG.setFilter(entry -> !String.valueOf(entry.getMessage()).startsWith(PoolChoice.NAME + ": out of GPU"));
        try (GpuPool pool = choice.build()) {
            Report.Setup setup = Report.Setup.of(pool, choice.mode(pool));
            History history = html == null ? null : new History(trace, pool);
            Replay.Outcome outcome = Replay.run(
                    trace, pool, setup.mode(), history == null ? Replay.Observer.NONE : history, progress, "replaying");
            // The search runs on a simulated device, and others may want the GPU meanwhile.
            pool.trim();
            LimitSearch.Limits limits = !findLimit ? null
                    : new LimitSearch(trace, choice::builder, setup.initialBytes(), setup.mode(), progress).run();
            Report report = new Report(trace, setup, outcome, limits);
            PrintWriter out = spec.commandLine().getOut();
            out.println(json ? Json.of(report) : report.text());
            out.flush();
            if (html != null && history != null) {
                HtmlPage.write(html, report, history);
            }
            return report;
        }
    }
}
