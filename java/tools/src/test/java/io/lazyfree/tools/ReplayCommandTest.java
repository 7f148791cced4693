package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.MLP_RAGGED;
import static io.lazyfree.tools.Fixtures.run;
import static io.lazyfree.tools.Fixtures.trace;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.GpuPool;
import io.lazyfree.Gpus;
import io.lazyfree.PoolStats;
import io.lazyfree.tools.Fixtures.Run;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class ReplayCommandTest {
    @TempDir
    Path directory;

    private Path spillAndRetry() throws IOException {
        return trace(directory.resolve("t.csv"), "1,allocate,0x10," + 40 * MIB + ",0",
                "1,allocate failure,(nil)," + 30 * MIB + ",0", "1,free,0x10," + 40 * MIB + ",0",
                "1,allocate,0x10," + 30 * MIB + ",0");
    }

    @Test
    void theSmallestLimitCompletesAndOneStepLessDoesNot() {
        Run search = run("replay", MLP_RAGGED, "--simulated", "80g", "--json");
        assertThat(search.code()).isEqualTo(Main.OK);
        assertThat(search.number("pool", "allocations")).isEqualTo(16_808);
        long limit = search.number("smallestLimit", "toCompleteBytes");

        Run enough = run("replay", MLP_RAGGED, "--simulated", "80g", "--no-find-limit", "--limit", limit);
        assertThat(enough.code()).isEqualTo(Main.OK);
        assertThat(enough.out()).contains("completed", "simulated device").doesNotContain("Smallest limit");

        Run tooSmall = run("replay", MLP_RAGGED, "--simulated", "80g", "--json", "--limit", limit - 2 * MIB);
        assertThat(tooSmall.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(tooSmall.json().get("completed").getAsBoolean()).isFalse();
        assertThat(tooSmall.number("outOfMemory", "line")).isBetween(2L, 33_617L);
        assertThat(tooSmall.number("smallestLimit", "toCompleteBytes")).isEqualTo(limit);
    }

    /** Blocks of 256 B to 16 MiB, of which one in four is freed on another stream than its own. */
    private Path churn(int streams) throws IOException {
        Random random = new Random(streams);
        List<String> rows = new ArrayList<>();
        int[] home = new int[100];
        while (rows.size() < 3000) {
            int slot = random.nextInt(home.length);
            int other = 16 * (1 + random.nextInt(streams));
            if (home[slot] != 0) {
                rows.add("1,free," + (slot + 1) + ",1," + (random.nextInt(4) == 0 ? other : home[slot]));
            }
            home[slot] = 16 * (1 + random.nextInt(streams));
            long size = (long) (256 * Math.pow(65_536, random.nextDouble()));
            rows.add("1,allocate," + (slot + 1) + "," + size + "," + home[slot]);
        }
        return trace(directory.resolve("churn.csv"), rows.toArray(String[]::new));
    }

    @ParameterizedTest
    @CsvSource({"8, --memory=device", "200, --memory=device", "8, --memory=pinned-host", "8, --max-idle=8m"})
    void severalStreamsReplayAlikeSoTheSmallestLimitHoldsOnAnyDeviceWithRoom(int streams, String option)
            throws IOException {
        Path trace = churn(streams);
        Run search = run("replay", trace, option, "--simulated", "80g", "--json");
        assertThat(run("replay", trace, option, "--simulated", "80g", "--json", "--no-find-limit").json().get("pool"))
                .isEqualTo(search.json().get("pool"));
        long limit = search.number("smallestLimit", "toCompleteBytes");
        for (String device : List.of("1g", "16g", "80g")) {
            assertThat(LongStream.of(limit, limit - 2 * MIB).mapToObj(bytes ->
                    run("replay", trace, option, "--simulated", device, "--no-find-limit", "--limit", bytes).code()))
                    .as(device).containsExactly(Main.OK, Main.OUT_OF_MEMORY);
        }
    }

    @Test
    void aDeviceThatIsTooSmallStopsWithThePoolsReportAndTheLimitThatWouldDo() throws IOException {
        Run run = run("replay", spillAndRetry(), "--simulated", "32m");
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("out of memory on line 2", "Line 2: out of GPU memory", "requested 40 MiB")
                .containsPattern("Smallest limit +40 MiB");
    }

    @Test
    void aRecordedFailureFailsAgainAndTheReplayGoesOn() throws IOException {
        Run run = run("replay", spillAndRetry(), "--simulated", "1g", "--limit", "64MB", "--json");
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.json().get("completed").getAsBoolean()).isTrue();
        assertThat(run.number("recordedFailures", "reproduced")).isEqualTo(1);
        assertThat(run.number("pool", "liveBytes")).isEqualTo(30 * MIB);
        assertThat(run.number("smallestLimit", "toCompleteBytes")).isEqualTo(40 * MIB);
        assertThat(run.number("smallestLimit", "toServeFailuresBytes")).isEqualTo(70 * MIB);
    }

    @Test
    void aRecordedFailureThatFindsRoomSaysHowToReproduceIt() throws IOException {
        Run run = run("replay", spillAndRetry(), "--simulated", "1g");
        assertThat(run.code()).isEqualTo(Main.OK);
        assertThat(run.out()).contains("reproduced 0 of 1 recorded failure", "pass the recorded run's --limit");
    }

    @ParameterizedTest
    @ValueSource(strings = {"--strategy=eager", "--max-idle=0"})
    void poolOptionsReachThePool(String option) throws IOException {
        Path file = trace(directory.resolve("t.csv"), "1,allocate,0x10,8388608,0", "1,free,0x10,8388608,0");
        assertThat(run("replay", file, "--simulated=1g", "--json").number("pool", "reservedBytes")).isPositive();
        assertThat(run("replay", file, "--simulated=1g", "--json", option).number("pool", "reservedBytes")).isZero();
    }

    @Test
    @Timeout(60)
    void aReplayReturnsIdlePagesWhereTheJobsTimerDid() {
        Path file = directory.resolve("idle.csv");
        PoolStats job;
        try (GpuPool pool = GpuPool.builder().simulated(1024 * MIB).idleTimeout(Duration.ofMillis(1))
                .recordTrace(file).build()) {
            pool.allocate(6 * MIB);
            for (long size : new long[] {300 * MIB, 100 * MIB}) {
                pool.free(pool.allocate(size));
                while (pool.stats().reservedBytes() >= size) {
                    Thread.yield();
                }
            }
            job = pool.stats();
        }
        Run run = run("replay", file, "--json", "--no-find-limit");
        assertThat(Stream.of("reservedBytes", "peakReservedBytes", "reuses").map(name -> run.number("pool", name)))
                .containsExactly(job.reservedBytes(), job.peakReservedBytes(), job.reuses());
    }

    @Test
    void aFrugalReplayExchangesSegmentsWhereTheUsualOneGrows() throws IOException {
        Path file = trace(directory.resolve("t.csv"), "1,allocate,0x10,33554432,0", "1,allocate,0x20,33554432,0",
                "1,free,0x10,33554432,0", "1,allocate,0x30,50331648,0");
        assertThat(Stream.of("--no-find-limit", "--frugal")
                .map(option -> run("replay", file, "--simulated=1g", "--plain-segments", "--json", option))
                .map(run -> run.number("pool", "reservedBytes")))
                .containsExactly(112 * MIB, 80 * MIB);
    }

    @Test
    void theSearchKeepsAnInitialSizeThatWasGivenAsAShare() throws IOException {
        Run run = run("replay", spillAndRetry(), "--simulated=1g", "--initial-size=25%", "--json");
        assertThat(run.number("smallestLimit", "toCompleteBytes")).isEqualTo(256 * MIB);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            --limit=8x          | --limit: "8x" is not a size
            --limit=150%        | at most 1 (100%)
            --strategy=best     | is not one of [pool, driver_pool, eager]
            --initial-size=2g   | the initial size, 2 GiB, exceeds
            --device=0          | exclude each other
            --limt=1g           | Possible solutions: --limit
            """)
    void aWrongOptionIsNamed(String option, String message) throws IOException {
        Run run = run("replay", spillAndRetry(), "--simulated=1g", option);
        assertThat(run.code()).isEqualTo(Main.BAD_INPUT);
        assertThat(run.err()).startsWith("error: ").contains(message).doesNotContain("Exception");
        assertThat(run.out()).isEmpty();
    }

    @Test
    void aWrongTraceGetsOneLineAndNoResult() throws IOException {
        Path file = trace(directory.resolve("t.csv"), "1,allocate,0x10,256,0", "1,free,0x10,lots,0");
        Run run = run("replay", file, "--simulated=1g", "--json");
        assertThat(run.code()).isEqualTo(Main.BAD_INPUT);
        assertThat(run.err().lines())
                .containsExactly("error: " + file + ", line 3: Size \"lots\" is not a number of bytes");
        assertThat(run.out()).isEmpty();
    }

    @Test
    void withoutAGpuThereIsNoFallback() {
        assumeTrue(Gpus.whyUnavailable().isPresent(), "this machine has a GPU");
        Run run = run("replay", MLP_RAGGED);
        assertThat(run.code()).isEqualTo(Main.NO_DEVICE);
        assertThat(run.err()).contains("no GPU", "--simulated SIZE");
        assertThat(run.out()).isEmpty();
    }

    @Test
    void theJarRunsAloneAndReadsAPipe() throws IOException, InterruptedException {
        assumeTrue(Files.exists(Path.of("/dev/stdin")));
        Path page = directory.resolve("page.html");
        Process process = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "-Djava.io.tmpdir=" + directory, "-jar", System.getProperty("tools.jar"),
                "replay", "/dev/stdin", "--simulated", "80g", "--json", "--html", page.toString())
                .redirectError(ProcessBuilder.Redirect.INHERIT).start();
        try (OutputStream in = process.getOutputStream()) {
            Files.copy(MLP_RAGGED, in);
        }
        String out = new String(process.getInputStream().readAllBytes(), UTF_8);
        Run run = new Run(process.waitFor(), out, "");
        assertThat(run.code()).isEqualTo(Main.OK);
        assertThat(run.number("trace", "rows")).isEqualTo(33_616);
        assertThat(directory.toFile().list()).as("no temporary file is left").containsExactly("page.html");
    }
}
