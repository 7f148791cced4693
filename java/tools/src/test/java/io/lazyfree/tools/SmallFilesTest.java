package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.tools.Fixtures.Run;
import io.lazyfree.tools.replay.LimitSearch;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.text.Progress;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.TimeLimit;
import io.lazyfree.tools.trace.Trace;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.GZIPOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Small files that claim large sizes, counts and repeats. */
class SmallFilesTest {
    private static final long TIB = 1L << 40;
    private static final String HEADER = "Thread,Time,Action,Pointer,Size,Stream\n";
    private static final String OPENING = HEADER + """
            #lazyfree format 2
            #lazyfree options limit=25165824 headroom=0
            #lazyfree device name=Card totalBytes=1073741824 freeBytes=1073741824
            1,,allocate,0x40000000,256,0x0
            """;

    @TempDir
    Path directory;

    private long processorTime;

    private Path gzipped(String content) throws IOException {
        Path file = directory.resolve("t.gz");
        try (OutputStream out = new GZIPOutputStream(Files.newOutputStream(file))) {
            out.write(content.getBytes(ISO_8859_1));
        }
        return file;
    }

    private static String failure(String layout) {
        return "1,,allocate failure,0x0,2097152,0x0\n" + layout + "#lazyfree failed thread=1 requestedBytes=2097152"
                + " stream=0x0 verdict=PAGES_PINNED liveBytes=256 reservedBytes=1152921504606846976 freeBytes=0\n";
    }

    @ParameterizedTest
    @ValueSource(strings = {"0x40200000", "0x7fffffffffffff00", "0xffffffffffffff00"})
    void aHeldBlockOfAnySizeIsNotWalked(String address) throws IOException {
        String layout = "#lazyfree pages 0x40000000 2097152*4\n#lazyfree held " + address + " " + 64 * TIB + "\n";
        Run run = run("replay", gzipped(OPENING + failure(layout)));
        assertThat(run.code()).as(run.err()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("reproduced 0 of 1");
    }

    @Test
    void aLayoutThatTheDeviceHasNoRoomForIsPassedOver() throws IOException {
        String dump = Files.readString(Fixtures.RECORDED.resolve("format-2-dump.csv"));
        String withAStrayBlock = dump.replace("0x40100200000", "0x80000000");
        Run run = run("replay", gzipped(withAStrayBlock.replace("freeBytes=1059061760", "freeBytes=0")));
        assertThat(run.code()).as(run.err()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("met the replay's own layout");
    }

    @Test
    void aHeldBlockThatIsRepeatedIsKeptOnce() throws IOException {
        Path file = gzipped(OPENING + failure("#lazyfree held 0x100 256\n".repeat(1000)));
        try (Trace trace = Trace.load(file, Progress.silent())) {
            assertThat(trace.failures().realStates().get(0).held()).hasSize(1);
        }
    }

    @Test
    void aFileDoesNotChooseADeviceOfAnySize() throws IOException {
        Path file = gzipped(OPENING.replace("limit=25165824", "").replace("1073741824", "" + 64 * TIB)
                + "1,,allocate,0x50000000," + 60 * TIB + ",0x0\n");
        Run run = run("replay", file, "--json");
        assertThat(run.number("device", "totalBytes")).isEqualTo(4 * TIB);
        assertThat(run.number("pool", "peakReservedBytes")).isEqualTo(2 * MIB);
        assertThat(run.out()).contains("simulates only 4 TiB");
    }

    @ParameterizedTest
    @ValueSource(strings = {"overflow=70368744177664", "Overflow=64t"})
    void norAnOverflowOfAnySize(String option) throws IOException {
        Path file = gzipped(OPENING.replace("headroom=0", option) + "1,,allocate,0x50000000," + TIB + ",0x0\n");
        Run run = run("replay", file, "--json");
        assertThat(run.number("pool", "peakHostBytes")).isZero();
        assertThat(run.out()).contains("uses only 512 GiB");
    }

    @Test
    void aLongTagIsCut() throws IOException {
        Path file = gzipped(OPENING + "#lazyfree tag " + "a".repeat(60_000) + "\n1,,allocate,0x50000000,256,0x0\n");
        assertThat(run("replay", file, "--json").out()).contains('"' + "a".repeat(200) + '"');
    }

    @Test
    void theSmallestHoldersShareOneEntry() throws IOException {
        String blocks = IntStream.rangeClosed(1, 1100).mapToObj(
                i -> "#lazyfree tag t" + i + "\n1,,allocate," + i + ",512,0x0\n").collect(Collectors.joining());
        Run run = run("replay", gzipped(OPENING + blocks), "--json");
        assertThat(run.json().getAsJsonObject("peak").getAsJsonArray("holders")).hasSize(1001).last().asString()
                .contains("(101 other tags)", "" + (100 * 512 + 256));
    }

    @Test
    void aLongNumberIsNotConverted() throws IOException {
        Path file = gzipped(HEADER + "1,,allocate,1,1." + "0".repeat(60_000) + "e1,0\n");
        assertThat(run("replay", file, "--simulated=1g").err()).contains("longer than the limit of 1,000 characters");
    }

    @Test
    void aLongNoteIsSearchedForRowsOnce() throws IOException {
        Path file = gzipped("Action,Pointer,Size,Note\nallocate,1,1,\"" + "x\n".repeat(10_000) + "free ".repeat(8000)
                + "\"\n");
        assertThat(run("replay", file, "--simulated=1g").out()).contains("1 allocation");
    }

    @ParameterizedTest
    @ValueSource(strings = {"}", "N\u0094", "K\0"})
    void aPickleThatUnpacksBeyondAllProportionIsRefused(String value) throws IOException {
        Path file = gzipped("\u0080\u0004]" + ("(" + value.repeat(1000) + "e").repeat(3000) + ".");
        assertThat(run("replay", file, "--simulated=1g").err()).contains("gunzip it first").doesNotContain("-Xmx");
    }

    /** Its time is up once the test has said so. */
    private TimeLimit timeLimit() {
        return new TimeLimit(() -> processorTime, () -> processorTime);
    }

    private void useAnHour() {
        processorTime += 3_600_000_000_000L;
    }

    @Test
    void readingEndsWhenTheTimeIsUpUnlessTheFileIsLarge() throws IOException {
        String content = HEADER + ("# " + "a".repeat(1000) + "\n").repeat(1100) + "1,,allocate,1,1,0\n";
        TimeLimit small = timeLimit();
        TimeLimit large = timeLimit();
        useAnHour();
        assertThatThrownBy(() -> Trace.load(gzipped(content), null, small, Progress.silent()))
                .isInstanceOf(TimeLimit.Exceeded.class).hasMessageContainingAll("t.gz", "--no-time-limit");
        Path plain = Files.writeString(directory.resolve("t.csv"), content);
        try (Trace trace = Trace.load(plain, null, large, Progress.silent())) {
            assertThat(trace.rows()).isOne();
        }
    }

    @Test
    void theReplayEndsWithNothingLiveAndTheSearchGivesUp() throws IOException {
        Path file = gzipped(HEADER + "1,,allocate,1,1,0\n1,,allocate,2,1,0\n");
        Supplier<GpuPoolBuilder> options = () -> GpuPool.builder().simulated(1L << 30);
        Replay.Mode mode = Replay.Mode.of(Replay.Streams.SIMULATED);
        Replay.Observer slow = new Replay.Observer() {
            @Override
            public void allocated(Step step, long address) {
                useAnHour();
            }
        };
        try (Trace trace = Trace.load(file, null, timeLimit(), Progress.silent());
                GpuPool pool = options.get().build()) {
            LimitSearch search = new LimitSearch(trace, options, 0, mode, Progress.silent());
            assertThat(search.run()).isNotNull();
            assertThatThrownBy(() -> Replay.run(trace, pool, mode, slow, Progress.silent(), ""))
                    .isInstanceOf(TimeLimit.Exceeded.class);
            assertThat(pool.stats().frees()).isEqualTo(pool.stats().allocations()).isOne();
            assertThat(search.run()).isNull();
        }
    }
}
