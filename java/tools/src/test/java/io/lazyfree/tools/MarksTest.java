package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.Gpus;
import io.lazyfree.tools.Fixtures.Run;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The comments of trace format 2, in cases that a job on the simulated device does not produce. */
class MarksTest {
    private static final String HEADER = "Thread,Time,Action,Pointer,Size,Stream\n";
    private static final String OPENING = HEADER + """
            #lazyfree format 2
            #lazyfree pool name=a%20b began=1772495999000000
            #lazyfree options strategy=pool memory=device initialSize=0 headroom=0 frugal=true later=1
            #lazyfree device name=Card totalBytes=134217728 freeBytes=134217728
            #lazyfree novelty x=1
            """;
    /** Another process has taken 96 MiB since the job began. */
    private static final String TAKEN = OPENING + """
            #lazyfree tag w%2Ceights
            1,23:59:59.500000,allocate,0x40000000,16777216,0x0
            #lazyfree day 1772496000000000
            1,00:00:00.250000,allocate failure,0x0,33554432,0x0
            2,00:00:00.300000,allocate,0x50000000,256,0x0
            #lazyfree pages 0x40000000 2097152*8
            #lazyfree failed thread=1 requestedBytes=33554432 stream=0x0 tag=w%2Ceights verdict=DEVICE_TAKEN \
            liveBytes=16777216 reservedBytes=16777216 freeBytes=16777216
            #lazyfree end
            """;

    @TempDir
    Path directory;

    private Run replay(String content, String... flags) throws IOException {
        Path file = Files.writeString(directory.resolve("t.csv"), content);
        return run(Stream.concat(Stream.of("replay", file), Arrays.stream(flags)).toArray());
    }

    @Test
    void aDeviceThatOthersTookIsTakenAgain() throws IOException {
        Run run = replay(TAKEN);
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("a b on Card", "device taken by others", "room for only 32 MiB",
                "line 10 at 2026-03-03 00:00:00.250 UTC by thread 1 for w,eights", "1 block  w,eights");
        assertThat(replay(TAKEN, "--limit=100m").code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(replay(TAKEN, "--simulated=128m").code()).isEqualTo(Main.OK);
    }

    @ParameterizedTest
    @ValueSource(strings = {"\"$0\"", "$0,,,,,", "\"$0\",\"\",\"\"", " $0 ;;", "'$0", ",,$0"})
    void aCommentReadsAsASpreadsheetLeftIt(String form) throws IOException {
        String expected = replay(TAKEN).out();
        assertThat(replay(TAKEN.replaceAll("#.*", form)).out()).isEqualTo(expected);
    }

    @Test
    void aFlagOverridesOneOptionAndLeavesTheRest() throws IOException {
        String moves = OPENING.replace("later=1", "plainSegments=true")
                + "1,,allocate,1,33554432,0\n1,,allocate,2,33554432,0\n1,,free,1,1,0\n"
                + "1,,allocate,3,50331648,0\n#lazyfree end\n";
        assertThat(replay(moves, "--json", "--simulated=1g").number("pool", "reservedBytes")).isEqualTo(80 * MIB);
        assertThat(replay(moves, "--json", "--simulated=1g", "--frugal=false").number("pool", "reservedBytes"))
                .isEqualTo(112 * MIB);
    }

    @Test
    void aDeviceStillMeansAGpu() throws IOException {
        assumeTrue(Gpus.whyUnavailable().isPresent(), "this machine has a GPU");
        assertThat(replay(TAKEN, "--device=0").code()).isEqualTo(Main.NO_DEVICE);
    }

    @Test
    void aServedRowThatFindsNoRoomIsLeftOutOnlyAsRecorded() throws IOException {
        String tight = TAKEN.replace("#lazyfree day", "3,,allocate,1,134217728,0\n3,,free,1,1,0\n#lazyfree day");
        assertThat(replay(tight).out()).contains("left out 1 allocation", "(first on line 9)", "reproduced 1 of 1");
        assertThat(replay(tight, "--simulated=128m").out()).contains("out of memory on line 9");
    }

    @Test
    void aFailureWithoutThePoolsStateMeetsTheReplaysLayout() throws IOException {
        String brief = TAKEN.replaceAll("#lazyfree pages.*| liveBytes=.*", "");
        assertThat(replay(brief).out()).contains("reproduced 0 of 1", "failed in the job, but finds room here");
        assertThat(replay(brief, "--limit=32m").out()).contains("reproduced 1 of 1");
    }

    @Test
    void aTrimIsReplayed() throws IOException {
        String trimmed = OPENING + "1,,allocate,1,8388608,0\n1,,free,1,1,0\n#lazyfree trim\n#lazyfree end\n";
        assertThat(replay(trimmed, "--json").number("pool", "reservedBytes")).isZero();
    }

    @Test
    void aTraceThatIsCutAnywhereIsNeverComplete() throws IOException {
        for (int length = HEADER.length(); length < TAKEN.length() - 1; length += 3) {
            Run run = replay(TAKEN.substring(0, length), "--simulated=1g", "--no-find-limit");
            assertThat(run.code()).as(run.err()).isEqualTo(Main.OK);
            assertThat(run.out()).doesNotContain("complete");
        }
        assertThat(replay(HEADER, "--simulated=1g", "--json").json().get("completed").getAsBoolean()).isFalse();
        assertThat(replay(TAKEN.replace("#lazyfree end", ""), "--json").json()
                .get("completed").getAsBoolean()).isFalse();
        assertThat(replay(TAKEN.strip(), "--json").json().get("completed").getAsBoolean()).isTrue();
    }

    @Test
    void withoutTheFormatTheyAreCommentsAsInTheFirstRelease() throws IOException {
        assertThat(replay(HEADER + "#lazyfree failed twice today\n1,,allocate,1,1,0\n", "--simulated=1g").out())
                .contains("completed").doesNotContain("Failures");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            2097152*8     | 2097152*x           | line 12: the comment #lazyfree pages is damaged: the count "x"
            2097152*8     | 1*99999999999       | the limit of 262,144 pages
            liveBytes=    | live=               | line 13: the comment #lazyfree failed is damaged: it lacks liveBytes=
            tag w%2C      | tag w%z             | is not percent-encoded
            strategy=pool | strategy=best       | the recorded option strategy
            initialSize=0 | initialSize=1g      | options that no flag gives are those in
            """)
    void aDamagedCommentIsNamed(String good, String bad, String message) throws IOException {
        Run run = replay(TAKEN.replace(good, bad));
        assertThat(run.code()).isEqualTo(Main.BAD_INPUT);
        assertThat(run.err()).contains(message);
    }
}
