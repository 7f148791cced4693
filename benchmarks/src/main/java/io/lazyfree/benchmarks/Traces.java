package io.lazyfree.benchmarks;

import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Finds traces, and reads them as the tools do. */
final class Traces {
    private static final String ENDING = "\\.(csv|log)(\\.gz)?$";

    private Traces() {}

    static List<Path> in(Path folder) throws IOException {
        try (Stream<Path> files = Files.walk(folder)) {
            List<Path> traces = files.filter(file -> file.toString().matches(".*" + ENDING)).sorted().toList();
            if (traces.isEmpty()) {
                throw new IllegalArgumentException("there is no .csv or .log file, gzipped or not, in " + folder);
            }
            return traces;
        }
    }

    static String name(Path trace) {
        return trace.getFileName().toString().replaceFirst(ENDING, "");
    }

    /** Leaves out trims, and the requests that failed in the recording. */
    static Steps read(Path file) throws IOException {
        List<Step> steps = new ArrayList<>();
        long peak;
        try (Trace trace = Trace.load(file, Progress.silent())) {
            trace.steps().visit(step -> step.action() != Action.ALLOCATE && step.action() != Action.FREE
                    || steps.add(step));
            peak = trace.holdings().peakBytes();
        }
        // Streams are numbered from 0 whether or not the default one was used.
        int lowest = steps.stream().mapToInt(Step::stream).min().orElse(0);
        return new Steps(steps.stream().mapToInt(Step::slot).toArray(),
                steps.stream().mapToInt(step -> step.stream() - lowest).toArray(),
                steps.stream().mapToLong(step -> step.action() == Action.FREE ? 0 : step.size()).toArray(), peak);
    }
}
