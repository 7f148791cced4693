package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

import io.lazyfree.GpuPool;
import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.report.Report;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Demand;
import io.lazyfree.tools.trace.Trace;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ReplayTest {
    private static final Replay.Mode SIMULATED = Replay.Mode.of(Replay.Streams.SIMULATED);
    private static final String[] FIVE_STREAMS = {
        "1,allocate,0x10,256,0x0", "1,allocate,0x20,256,0x1", "1,allocate,0x30,256,0x2", "2,allocate,0x40,256,0x2",
        "1,allocate,0x50,256,0xffffffffdead0000", "2,allocate,0x60,256,0xffffffffdead0000", "1,allocate,0x70,256,0x9",
    };

    @TempDir
    Path directory;

    private Trace load(String... rows) throws IOException {
        return Trace.load(Fixtures.trace(directory.resolve("t.csv"), rows), Progress.silent());
    }

    private static GpuPool pool() {
        return GpuPool.builder().simulated(1024 * MIB).build();
    }

    private static Replay.Outcome replay(Trace trace, GpuPool pool, Replay.Observer observer) throws IOException {
        return Replay.run(trace, pool, SIMULATED, observer, Progress.silent(), "");
    }

    /** The streams that the pool was given, as its own recorder saw them. */
    private List<String> streamsSeenByThePool(Report.Setup setup, Trace trace) throws IOException {
        Path seen = directory.resolve("seen.csv");
        try (GpuPool pool = GpuPool.builder().simulated(1024 * MIB).recordTrace(seen).build()) {
            Replay.run(trace, pool, setup.mode(), Replay.Observer.NONE, Progress.silent(), "");
        }
        return Files.readAllLines(seen).stream().filter(line -> line.contains(",0x"))
                .map(row -> row.substring(row.lastIndexOf(',') + 1)).toList();
    }

    @Test
    void theSimulatedDeviceKeepsStreamsApart() throws IOException {
        try (Trace trace = load(FIVE_STREAMS); GpuPool pool = pool()) {
            List<String> seen = streamsSeenByThePool(Report.Setup.of(pool, SIMULATED), trace).subList(0, 7);
            assertThat(seen.stream().map(seen::indexOf)).containsExactly(0, 0, 2, 3, 4, 4, 6);
            assertThat(trace.streams()).isEqualTo(5);
        }
    }

    @Test
    void aGpuSeesOnlyTheDefaultStreamAndTheReportSaysSo() throws IOException {
        try (Trace trace = load(FIVE_STREAMS); GpuPool pool = pool()) {
            Report.Setup asOnGpu = Report.Setup.of(pool, Replay.Mode.of(Replay.Streams.DEFAULT_ONLY));
            assertThat(streamsSeenByThePool(asOnGpu, trace)).hasSize(14).containsOnly("0x0");
            assertThat(new Report(trace, asOnGpu, replay(trace, pool, Replay.Observer.NONE), null).text())
                    .contains("replayed on the default stream");
        }
    }

    @Test
    void theOdditiesOfRealLogsAreReplayedAndNamed() throws IOException {
        try (GpuPool pool = pool(); Trace trace = load("1,free,0x99,64,0", "1,allocate,0x10,1000,0",
                "1,allocate,0x10,0,0", "1,free,0x10,0,0", "1,allocate,0x20,500,0", "1,allocate,0x20,700,0",
                "1,free,0x10,8,0", "1,allocate,0x0,100,0")) {
            Replay.Outcome outcome = replay(trace, pool, Replay.Observer.NONE);
            assertThat(outcome.peakLiveBytes()).isEqualTo(1700);
            assertThat(outcome.stats().liveBytes()).isEqualTo(700);
            assertThat(pool.stats().liveBytes()).isZero();
            assertThat(String.join("\n", trace.notes())).contains("2 rows of zero bytes (first on line 4)",
                    "before the log began (first on line 2)", "still live (first on line 7)",
                    "as a recorded failure (first on line 9)", "1 block still live (700 B)");
        }
    }

    @Test
    void thePeakIsExactAcrossStreams() throws IOException {
        try (GpuPool pool = pool(); Trace trace = load(
                "1,allocate,0x10,1000,0x10", "1,free,0x10,1000,0x10", "1,allocate,0x10,900,0x20")) {
            assertThat(replay(trace, pool, Replay.Observer.NONE).peakLiveBytes()).isEqualTo(1000);
        }
    }

    @Test
    void demandKnowsWhatASizeKeyedCacheWouldHold() throws IOException {
        try (Trace trace = load("1,allocate,0x1,256,0", "1,free,0x1,256,0", "1,allocate,0x1,257,0",
                "1,allocate,0x2,256,0", "1,allocate,0x3,256,0", "1,allocate,0x4,2048,0")) {
            assertThat(trace.demand().sizeKeyedBytes()).isEqualTo(256 + 257 + 256 + 2048);
            assertThat(trace.demand().sizeKeyedHits()).isEqualTo(1);
            assertThat(trace.demand().histogram()).extracting(Demand.SizeClass::upTo, Demand.SizeClass::allocations)
                    .containsExactly(tuple(256L, 3L), tuple(512L, 1L), tuple(1024L, 0L), tuple(2048L, 1L));
        }
    }

    @Test
    void historyHasTheBlocksOfThePeakAfterTheyAreGone() throws IOException {
        try (GpuPool pool = pool(); Trace trace = load("1,allocate,0x1,100,0", "1,allocate,0x2,200,0",
                "1,free,0x1,100,0", "1,allocate,0x3,300,0", "1,free,0x2,200,0", "1,allocate,0x4,50,0",
                "1,allocate,0x5,60,0", "1,free,0x5,60,0")) {
            History history = new History(trace, pool);
            replay(trace, pool, history);
            assertThat(history.peak().line()).isEqualTo(5);
            assertThat(history.peak().blocks()).extracting(History.Block::line, History.Block::size)
                    .containsExactlyInAnyOrder(tuple(3L, 200L), tuple(5L, 300L));
        }
    }

    @Test
    void historyStaysBoundedAndLosesNoSpike() throws IOException {
        String[] rows = IntStream.range(0, 20_000).mapToObj(i -> "1," + (i % 2 == 0 ? "allocate" : "free") + ",0x1,"
                + (i == 7778 ? 9 * MIB : 256) + ",0").toArray(String[]::new);
        try (GpuPool pool = pool(); Trace trace = load(rows)) {
            History history = new History(trace, pool);
            replay(trace, pool, history);
            assertThat(history.slices()).hasSizeBetween(History.MOST_SLICES / 2, History.MOST_SLICES)
                    .filteredOn(slice -> slice.mostLive() == 9 * MIB).singleElement()
                    .satisfies(slice -> assertThat(7780L).isBetween(slice.firstLine(), slice.lastLine()));
        }
    }

    @Test
    void progressShowsOnlyAsTimePasses() throws IOException {
        StringWriter shown = new StringWriter();
        Trace.load(Fixtures.MLP_RAGGED, new Progress(new PrintWriter(shown), () -> 0)).close();
        assertThat(shown.toString()).isEmpty();

        AtomicLong clock = new AtomicLong();
        Progress progress = new Progress(new PrintWriter(shown), () -> clock.addAndGet(1_000_000_000));
        try (Trace trace = Trace.load(Fixtures.MLP_RAGGED, progress); GpuPool pool = pool()) {
            Replay.run(trace, pool, SIMULATED, Replay.Observer.NONE, progress, "replaying");
        }
        assertThat(shown.toString().lines()).allMatch(line -> line.matches("\\w+: line [\\d,]+ \\([\\d.]+%\\)"))
                .anyMatch(line -> line.startsWith("reading")).anyMatch(line -> line.startsWith("replaying"));
    }
}
