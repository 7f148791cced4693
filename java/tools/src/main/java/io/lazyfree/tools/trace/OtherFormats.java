package io.lazyfree.tools.trace;

import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;

/** Names the files that people take for a trace, by how they begin. Each name goes on from "this is". */
final class OtherFormats {
    private static final String NO_PROFILE = ", not an allocation log";

    private record Format(Pattern sign, String name) {
        Format(String sign, String name) {
            this(Pattern.compile(sign, Pattern.DOTALL), name);
        }
    }

    private static final List<Format> BINARY = List.of(
            new Format("\\APK\\x03\\x04.*data\\.pkl", "a PyTorch checkpoint, not a memory snapshot"),
            new Format("\\APK\\x03\\x04.*(\\[Content_Types]|xl/|opendocument\\.spreadsheet)",
                    "a spreadsheet or another office document: save it as CSV"),
            new Format("\\APK\\x03\\x04", "a zip archive or a workbook: unpack it, or save it as CSV"),
            new Format("\\A\\xd0\\xcf\\x11\\xe0", "a spreadsheet's workbook: save it as CSV"),
            new Format("\\A\\x28\\xb5\\x2f\\xfd", "compressed with zstd: unpack it first"),
            new Format("\\A\\xfd7zX", "compressed with xz: unpack it first"),
            new Format("\\ABZh\\d1AY", "compressed with bzip2: unpack it first"),
            new Format("\\A(\\x04\\x22\\x4d\\x18|LZ4Block)", "compressed with LZ4: unpack it first"),
            new Format("\\A\\x1f\\x8b", "compressed with gzip twice: unpack it first"),
            new Format("\\A7z\\xbc\\xaf", "a 7-Zip archive: unpack it first"),
            new Format("\\AFLR\\x00", "a JDK Flight Recorder (JFR) file; the pool's own flight recorder writes CSV"),
            new Format("\\AJAVA PROFILE \\d\\.\\d", "a dump of the Java heap" + NO_PROFILE),
            new Format("\\ASQLite format 3\\x00", "an SQLite database, such as a profiler's export" + NO_PROFILE),
            new Format("\\APAR1\\x15", "a Parquet file: save it as CSV"),
            new Format("\\A%PDF-", "a PDF document" + NO_PROFILE),
            new Format("\\A\\x7fELF", "a program or a core dump" + NO_PROFILE),
            new Format("\\A(\\x89PNG|\\xff\\xd8\\xff)", "a picture" + NO_PROFILE));

    /** These could also be titles or log lines, so they count only in a file that has turned out to have no rows. */
    private static final List<Format> ROWLESS = List.of(
            new Format("\\A.{257}ustar", "a tar archive: unpack it first"),
            new Format("-+ RMM LOG|\\[ *\\d+]\\[\\d\\d:\\d\\d:\\d\\d:\\d+]\\[[a-z]+ *]",
                    "RMM's debug log, which lacks the allocations: record those with RMM's logging resource adaptor"),
            new Format("\"(traceEvents|deviceProperties)\"\\s*:|\"ph\"\\s*:\\s*\"[A-Za-z]\"",
                    "a profiler trace in Chrome's format" + NO_PROFILE
                    + "; for PyTorch, use torch.cuda.memory._dump_snapshot"),
            new Format("\\ANVIDIA Tegra Profiler Report|\\ANVR\\x00", "a report of the Nsight profiler" + NO_PROFILE),
            new Format("Start \\(ns\\)\"?,\"?Duration|Time \\(%\\)\"?,\"?Total Time|==\\d+== NVPROF",
                    "a profiler's table" + NO_PROFILE),
            new Format("NVIDIA-SMI \\d|memory\\.(used|free) \\[MiB]", "the output of nvidia-smi" + NO_PROFILE),
            new Format("PyTorch CUDA memory summary", "PyTorch's memory summary; use torch.cuda.memory._dump_snapshot"),
            new Format("\"Event\":\"SparkListener", "Spark's event log" + NO_PROFILE),
            new Format("A fatal error has been detected by the Java Runtime", "a JVM's crash report" + NO_PROFILE),
            new Format("\\Aversion https://git-lfs", "a Git LFS pointer: fetch the file with git lfs pull"),
            new Format("<!-- lazyfree replay -->|\"sizeKeyedCacheBytes\"", "the result of a replay, not its trace"),
            new Format("\\A\\W*(?i:<(!doctype html|html))", "a web page" + NO_PROFILE),
            new Format("\\A\\(dp\\d+\\n|\\A}q\\x00\\(", "a pickle of protocol 0 or 1: save it with a later one"),
            new Format("\\A\\s*\\{\\s*\"(segments|device_traces)\"",
                    "a PyTorch memory snapshot as JSON: save it with torch.cuda.memory._dump_snapshot"),
            new Format("\\A\\s*(\\[\\s*)?\\{\\s*\"", "JSON" + NO_PROFILE));

    private OtherFormats() {}

    static Optional<String> binary(String head) {
        return among(BINARY, head);
    }

    static Optional<String> rowless(String head) {
        return among(ROWLESS, head);
    }

    private static Optional<String> among(List<Format> formats, String head) {
        return formats.stream().filter(format -> format.sign().matcher(head).find()).findFirst()
                .map(format -> "this is " + format.name());
    }
}
