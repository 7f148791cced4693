package io.lazyfree.benchmarks;

import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.LongStream;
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

    /** Leaves out the requests that failed in the recording. */
    static Steps read(Path file) throws IOException {
        LongStream.Builder pairs = LongStream.builder();
        try (Trace trace = Trace.load(file, Progress.silent())) {
            trace.steps().visit(step -> {
                if (step.action() != Action.FAILURE) {
                    pairs.add(step.slot()).add(step.action() == Action.FREE ? 0 : step.size());
                }
                return true;
            });
        }
        return new Steps(pairs.build().toArray());
    }
}
