package io.lazyfree.tools;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.Gpus;
import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.report.HtmlPage;
import io.lazyfree.tools.report.Json;
import io.lazyfree.tools.report.Report;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Trace;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.Optional;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

@Command(name = "replay", description = "Runs an allocation trace through a pool, on a GPU or a simulated device.")
final class ReplayCommand implements Callable<Integer> {
    @Spec
    private CommandSpec spec;

    @Parameters(paramLabel = "TRACE", description = "A log in RMM's format, gzipped or not.")
    private Path file;

    @Mixin
    private PoolFlags flags;

    @Option(names = "--find-limit", negatable = true, defaultValue = "true", fallbackValue = "true",
            description = "Search for the smallest limit at which the trace completes. On by default.")
    private boolean findLimit;

    @Option(names = "--json", description = "Print the result as JSON.")
    private boolean json;

    @Option(names = "--html", paramLabel = "FILE", description = "Also write a self-contained page with charts.")
    private @Nullable Path html;

    @Option(names = {"-q", "--quiet"}, description = "Show no progress.")
    private boolean quiet;

    @Override
    public Integer call() throws IOException {
        PrintWriter out = spec.commandLine().getOut();
        PrintWriter err = spec.commandLine().getErr();
        GpuPoolBuilder builder = flags.builder();
        if (html != null) {
            HtmlPage.checkTarget(html);
        }
        Optional<String> noGpu = flags.isSimulated() ? Optional.empty() : Gpus.whyUnavailable();
        if (noGpu.isPresent()) {
            Main.complain(err, "no GPU to replay on: " + noGpu.get());
            err.println("To replay without one, add --simulated SIZE, such as --simulated 80g.");
            return Main.NO_DEVICE;
        }
        Progress progress = quiet ? Progress.silent() : new Progress(err, System::nanoTime);
        // The pool comes first, so that a wrong setting does not wait for a long trace to be read.
        try (GpuPool pool = builder.build(); Trace trace = Trace.load(file, progress)) {
            Report.Setup setup = Report.Setup.of(pool, flags.isSimulated());
            History history = html == null ? null : new History(pool);
            Replay.Outcome outcome = Replay.run(trace, pool, setup.streams(),
                    history == null ? Replay.Observer.NONE : history, progress, "replaying");
            // The search runs on a simulated device, and others may want the GPU meanwhile.
            pool.trim();
            LimitSearch.Limits limits = !findLimit ? null
                    : new LimitSearch(trace, flags::builder, setup.initialBytes(), setup.streams(), progress).run();
            Report report = new Report(trace, setup, outcome, limits);
            out.println(json ? Json.of(report) : report.text());
            out.flush();
            if (html != null && history != null) {
                HtmlPage.write(html, report, history);
            }
            return outcome.ranOutOfMemory() ? Main.OUT_OF_MEMORY : Main.OK;
        }
    }
}
