package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What the pool's own recorder writes must open whole in every later release. */
class RecordedTraceTest {
    /** From a simulated device of 1 GiB with a limit of 64 MiB. */
    private static final Path RELEASE_0_1 = Fixtures.RECORDED.resolve("0.1.0.csv");

    @Test
    void aTraceFromTheFirstReleaseFailsAgainWhereItFailed() {
        Fixtures.Run run = run("replay", RELEASE_0_1, "--simulated", "1g", "--limit", "64m");
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("5 streams", "reproduced 2 of 2", "Line 9, as recorded", "Line 12, as recorded",
                "no limit up to 1 TiB serves every request", "07:32:08.995, for 0.045 s",
                "1 reached the caller, 1 rescued by a spill or a retry (inferred");
    }

    @ParameterizedTest
    @CsvSource({"format-2.csv, 27 rows", "format-2-dump.csv, 21 rows"})
    void aRecordingOfFormat2FailsAgainWithNoOptions(String name, String rows) {
        Fixtures.Run run = run("replay", Fixtures.RECORDED.resolve(name));
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains(rows, "nightly run on simulated device", "reproduced 1 of 1 real failure",
                "1 reached the caller, 1 rescued", "pages pinned by small blocks: requested 12 MiB",
                "4 blocks  index, hot", "1 block  weights").doesNotContain("cut off");
    }

    /** The other threads went on freeing and moving pages while the request failed. */
    @Test
    void aDumpOfFourThreadsOnAGpuFailsAgainWithTheRecordedSettings() {
        Fixtures.Run run = run("replay", Fixtures.RECORDED.resolve("format-2-h100.csv.gz"), "--no-find-limit");
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("32,938 rows", "4 streams", "serving on NVIDIA H100", "simulated device",
                "reproduced 1 of 1 real failure", "152 blocks  cache", "24 blocks  decoder");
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
        assertThat(run("replay", file).out()).contains(", as recorded: " + inProduction.getMessage());
    }
}
