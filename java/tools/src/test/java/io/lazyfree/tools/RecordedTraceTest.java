package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.tools.trace.TraceReader;
import io.lazyfree.tools.trace.TraceRow;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What the pool's own recorder writes must open whole in every later release. */
class RecordedTraceTest {
    /** Written by that release's recorder, on a simulated device of 1 GiB with a limit of 64 MiB. Never edit it. */
    private static final Path RELEASE_0_1 = Fixtures.ROOT.resolve("java/tools/src/test/resources/recorded/0.1.0.csv");

    @Test
    void aTraceFromTheFirstReleaseOpensWhole() throws IOException {
        List<TraceRow> rows = new ArrayList<>();
        try (TraceReader reader = TraceReader.open(RELEASE_0_1)) {
            for (TraceRow row = reader.next(); row != null; row = reader.next()) {
                rows.add(row);
            }
            assertThat(reader.notes()).isEmpty();
        }
        assertThat(rows).hasSize(15).contains(
                new TraceRow(4, 1, Action.ALLOCATE, 0x40300c00000L, 16 * MIB, 0x55d0c0de1000L),
                new TraceRow(8, 2, Action.FREE, 0x40281200000L, 70_000, 2),
                new TraceRow(9, 1, Action.FAILURE, 0, 32 * MIB, 0),
                new TraceRow(12, 1, Action.FAILURE, 0, Long.MAX_VALUE, 0));
    }

    @Test
    void aTraceFromTheFirstReleaseFailsAgainWhereItFailed() {
        Fixtures.Run run = run("replay", RELEASE_0_1, "--simulated", "1g", "--limit", "64m");
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("5 streams", "reproduced 2 of 2", "Line 9, as recorded", "Line 12, as recorded",
                "no limit up to 1 TiB serves every request");
    }

    @Test
    void aReplayGivesTheReportThatTheRecordedJobGot(@TempDir Path directory) {
        Path file = directory.resolve("job.csv");
        GpuOutOfMemoryException inProduction;
        try (GpuPool pool = GpuPool.builder().simulated(1024 * MIB).limit(64 * MIB).recordTrace(file).build()) {
            long large = pool.allocate(40 * MIB);
            long small = pool.allocate(1000);
            inProduction = catchThrowableOfType(GpuOutOfMemoryException.class, () -> pool.allocate(30 * MIB));
            pool.free(large);
            pool.free(small);
        }
        assertThat(run("replay", file, "--simulated", "1g", "--limit", "64m").out())
                .contains("Line 4, as recorded: " + inProduction.getMessage());
    }
}
