package io.lazyfree.tools.trace;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import io.lazyfree.tools.Fixtures;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.Charset;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Random;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class TraceReaderTest {
    private static final String HEADER = "Thread,Time,Action,Pointer,Size,Stream\n";
    private static final String ROW = "7,14:21:19.998533,allocate,0xa00,1048576,0x10\n";
    private static final String PLAIN = HEADER + ROW
            + "7,23:59:59.999999,allocate failure,0x0,4096,0x0\n"
            + "7,00:00:00.000001,free,0xa00,1048576,0x10\n";

    @TempDir
    Path directory;

    private List<String> notes = List.of();

    private List<TraceRow> read(Path file) throws IOException {
        try (TraceFile bytes = TraceFile.open(file, TimeLimit.none())) {
            TraceReader reader = new TraceReader(bytes, mark -> { });
            List<TraceRow> rows = new ArrayList<>();
            for (TraceRow row = reader.next(); row != null; row = reader.next()) {
                rows.add(row);
            }
            assertThat(reader.next()).isNull();
            notes = reader.notes();
            return rows;
        }
    }

    private List<TraceRow> read(byte[] content) throws IOException {
        return read(Files.write(directory.resolve("t.csv"), content));
    }

    private List<TraceRow> read(String content) throws IOException {
        return read(content.getBytes(UTF_8));
    }

    private static byte[] gzip(String content) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (GZIPOutputStream out = new GZIPOutputStream(bytes)) {
            out.write(content.getBytes(UTF_8));
        }
        return bytes.toByteArray();
    }

    private static void assertPlain(List<TraceRow> rows) {
        assertThat(rows).extracting(TraceRow::action, TraceRow::pointer, TraceRow::size, TraceRow::stream)
                .containsExactly(tuple(Action.ALLOCATE, 0xa00L, 1048576L, 16L), tuple(Action.FAILURE, 0L, 4096L, 0L),
                        tuple(Action.FREE, 0xa00L, 1048576L, 16L));
    }

    @Test
    void readsEveryFieldAndTheLine() throws IOException {
        assertThat(read("A title\n\n" + HEADER + "\n" + ROW))
                .containsExactly(new TraceRow(5, 7, 51_679_998_533L, Action.ALLOCATE, 0xa00, 1048576, 16, ""));
        assertThat(notes).isEmpty();
    }

    static Stream<Arguments> forms() {
        return Stream.of(
                arguments("no thread", PLAIN.replace("Thread,", "").replace("\n7,", "\n")),
                arguments("old times", PLAIN.replace('.', ':')),
                arguments("nil", PLAIN.replace("failure,0x0", "failure,(nil)")),
                arguments("decimal streams", PLAIN.replace("0x10\n", "16\n").replace("0x0\n", "0\n")),
                arguments("deallocate", PLAIN.replace("free", "deallocate")),
                arguments("a log that was truncated in place", "INFO " + "\0".repeat(100_000) + "\n" + PLAIN),
                arguments("a long preamble", "INFO Starting, with size 4\n".repeat(5000) + PLAIN),
                arguments("a first column of two lines", "Note," + PLAIN.replace("\n7,", "\n\"a, b\nc, d\",7,")),
                arguments("CRLF", PLAIN.replace("\n", "\r\n")),
                arguments("CR", PLAIN.replace("\n", "\r")),
                arguments("no last line break", PLAIN.strip()),
                arguments("semicolons", "sep=;\n" + PLAIN.replace(',', ';').replace('.', ',')),
                arguments("tabs", PLAIN.replace(',', '\t')),
                arguments("quotes", PLAIN.replaceAll("[^,\n]+", "\"$0\"")),
                arguments("cells kept as text", PLAIN.replace("0xa00", "=\"0xa00\"").replace("0x10", "'0x10")),
                arguments("padding", PLAIN.replace(",", " ,\u00a0")),
                arguments("upper case", PLAIN.toUpperCase(Locale.ROOT)),
                arguments("titles", "Sizes, by \"job\n,,,,,\n\n" + PLAIN),
                arguments("blank rows and comments", PLAIN.replace("\n", "\n\n,,,,,\n# note\n")),
                arguments("other columns", PLAIN.replace("\n", ",\"two\nlines\"\n").replace("Stream,\"two\nlines\"",
                        "Stream,Note")),
                arguments("trailing separators", PLAIN.replace("0x10\n", "0x10,,\n")),
                arguments("grouped digits", PLAIN.replace("1048576", "\"1,048,576\"").replace("4096", "4 096")),
                arguments("decimals", PLAIN.replace("1048576", "1.048576E+06").replace("4096", "4096.00")));
    }

    @ParameterizedTest(name = "{0}")
    @MethodSource("forms")
    void readsTheSameRowsFrom(String form, String content) throws IOException {
        assertPlain(read(content));
        assertThat(notes).isEmpty();
    }

    @ParameterizedTest
    @ValueSource(strings = {"UTF-8", "UTF-16LE", "UTF-16BE"})
    void readsWithAndWithoutByteOrderMark(String charset) throws IOException {
        assertPlain(read(PLAIN.getBytes(Charset.forName(charset))));
        assertPlain(read(("\ufeff" + PLAIN).getBytes(Charset.forName(charset))));
        assertPlain(read(("\ufeffTitle \u4e0a\u2c22\n" + PLAIN).getBytes(Charset.forName(charset))));
        assertThat(read("\ufeff\"Size\",Action,Pointer\n4\u202f096,free,1\n".getBytes(Charset.forName(charset))))
                .extracting(TraceRow::size).containsExactly(4096L);
    }

    @Test
    void readsAnEightBitEncoding() throws IOException {
        assertPlain(read(("Gr\u00f6\u00dfe\n" + PLAIN).getBytes(Charset.forName("windows-1252"))));
    }

    static Stream<String> logLines() {
        return Stream.of("26/03/02 10:15:01 INFO TorrentBroadcast: Reading variable 2 took 11 ms, from 2 peers",
                "2026-03-02 10:15:01,123 WARN Pool: cannot allocate 1048576 bytes at 0x7f00, free 0, total 5",
                "\tat ai.rapids.cudf.Rmm.allocate(Rmm.java:12)", "INFO the actions are allocate, free, and others",
                "INFO sizes: 1, 2, 3, 4, 5, 6", "1,2,3,4,5,6", "\"main\" #1 prio=5 tid=0x00007f", "INFO a,\"open quote",
                "[311][10:15:01:120441][error ] [A][Stream 0x2][Upstream 1024B][FAILURE maximum pool size exceeded]",
                "{\"level\":\"INFO\",\"size\":4,\"msg\":\"free\"}", "|  1|free|  30|", "plan " + "a,".repeat(100_000));
    }

    @ParameterizedTest(name = "{index}")
    @MethodSource("logLines")
    void countsALogsOtherLines(String other) throws IOException {
        assertPlain(read(PLAIN.replace("\n", "\n" + other + "\n").strip()));
        assertThat(notes).containsExactly("Passed over 4 other lines among the rows (first on line 2).");
    }

    @ParameterizedTest
    @ValueSource(strings = {"[pod/executor-1] $0", "2026-03-02T10:15:01.1Z stderr F $0", "\u001b[36m$0\u001b[0m",
        "2026-03-02 10:15:01,123 INFO $0", "{\"log\":\"$0\\\\n\",\"stream\":\"stderr\"}"})
    void readsRowsBehindACollectorsText(String form) throws IOException {
        for (String content : List.of(PLAIN, PLAIN.replace(HEADER, ""))) {
            assertThat(read((content + "INFO done\n").replaceAll(".+", form))).allMatch(row -> row.thread() == 7)
                    .satisfies(rows -> assertPlain(List.copyOf(rows)));
            assertThat(notes).anyMatch(note -> note.contains("1 other line")).anyMatch(note -> note.contains("3 rows"));
        }
    }

    @Test
    void readsARowThatBrokeIntoAnotherLine() throws IOException {
        assertThat(read(PLAIN + "[Stage 1:=>  (0 + 1) / 2]" + ROW + "plan ".repeat(50_000) + ROW)).hasSize(5);
        assertThat(notes).containsExactly("Read 2 rows from behind other text (first on line 5).");
    }

    @Test
    void takesRowsWithoutAHeaderForRmms() throws IOException {
        assertPlain(read(PLAIN.replace(HEADER, "INFO Running\n")));
        assertThat(notes).singleElement().asString().contains("no header above the first row, on line 2");
        assertPlain(read(PLAIN.replace(HEADER, ROW.substring(5))));
        assertThat(notes).last().asString().contains("first line is only a part of a row");
    }

    @Test
    void refusesARowThatALogLineToreAnywhere() {
        for (int at = 2; at < ROW.length() - 1; at++) {
            String torn = ROW.substring(0, at) + "26/03/02 10:15:01 INFO Executor: Running\n" + ROW.substring(at);
            assertThatThrownBy(() -> read(PLAIN + torn + ROW), torn).hasMessageMatching(".*line [56]: .*");
        }
    }

    @Test
    void findsColumnsByName() throws IOException {
        assertThat(read("size,pointer,action\n5,0xffffffffffffffff,free\n"))
                .containsExactly(new TraceRow(2, 0, TraceRow.NO_TIME, Action.FREE, -1, 5, 0, ""));
        assertThat(notes).singleElement().asString().contains("no Stream column");
    }

    @Test
    void unpacksEveryGzipMemberWhateverTheName() throws IOException {
        ByteArrayOutputStream both = new ByteArrayOutputStream();
        both.write(gzip(PLAIN.substring(0, 60)));
        both.write(gzip(PLAIN.substring(60)));
        assertPlain(read(both.toByteArray()));
        assertThat(notes).isEmpty();
    }

    @Test
    void leavesOutALastLineThatIsCutAnywhereBeforeItsStream() throws IOException {
        for (int length = 1; length <= ROW.indexOf("0x10"); length++) {
            assertPlain(read(PLAIN + ROW.substring(0, length)));
            assertThat(notes).containsExactly("The last line, 5, is cut short and was left out.");
        }
    }

    @Test
    void keepsTheWholeRowsOfACutArchive() throws IOException {
        byte[] whole = gzip(HEADER + ROW.repeat(50_000));
        List<TraceRow> rows = read(Arrays.copyOf(whole, whole.length / 2));
        assertThat(rows).hasSizeBetween(10_000, 40_000).allMatch(row -> row.stream() == 16);
        assertThat(notes).anyMatch(note -> note.contains("ends early"));
    }

    @Test
    void anArchiveThatIsCutBeforeItsFirstByteIsNotCalledEmpty() {
        assertThatThrownBy(() -> read(Arrays.copyOf(gzip(PLAIN), 11))).hasMessageContaining("it ends early");
    }

    @Test
    void refusesADamagedArchive() throws IOException {
        byte[] archive = gzip(PLAIN);
        archive[archive.length - 6] ^= 1;
        assertThatThrownBy(() -> read(archive)).isInstanceOf(TraceException.class).hasMessageContaining("damaged");
    }

    @Test
    void mentionsARepeatedHeader() throws IOException {
        assertThat(read(PLAIN + PLAIN)).hasSize(6);
        assertThat(notes).singleElement().asString().contains("line 5");
    }

    @Test
    void takesAnySizeInAFailedRequest() throws IOException {
        assertThat(read(HEADER + "1,0,allocate failure,0x0,18446744073709551615,0x0\n"))
                .extracting(TraceRow::size).containsExactly(Long.MAX_VALUE);
    }

    static Stream<Arguments> refusals() {
        return Stream.of(
                arguments("", "the file is empty"),
                arguments("some\0binary\n".repeat(20_000) + PLAIN, "this is not a trace"),
                arguments("allocate,0xa00,4096\n" + PLAIN, "line 1: this row has no header"),
                arguments(PLAIN + ROW.replace(',', ' ') + ROW, "line 5: the row has 1 cell"),
                arguments(PLAIN + "[pod] " + ROW.replace("1048576", "10x8") + ROW, "line 5: Thread"),
                arguments("Action,Pointer,Size\nallocate,1,2\nrealloc,1,2\n", "line 3: Action \"realloc\""),
                arguments("Action,Pointer,Size\nallocate,1,lots\n", "line 2: Size \"lots\""),
                arguments(PLAIN.replace("Size", "Bytes"), "line 1: the header has no column Size"),
                arguments(PLAIN.replace("Time", "size"), "line 1: the header has two columns named Size"),
                arguments(PLAIN + "7,0,free,0xa00\n" + ROW, "line 5: the row has 4 cells, but the header has 6"),
                arguments(PLAIN + ROW.strip() + ROW, "line 5: the row has 11 cells"),
                arguments(PLAIN.replace("free", "re\u001balloc"), "line 4: Action \"re?alloc\" is not allocate"),
                arguments(PLAIN.replace("0xa00", "a00"), "line 2: Pointer \"a00\" is not"),
                arguments(PLAIN.replace("0xa00", "0x10000000000000000"), "at most 64 bits"),
                arguments(PLAIN.replace("4096", ""), "line 3: the Size cell is empty"),
                arguments(PLAIN.replace("4096", "-1"), "line 3: Size \"-1\" is negative"),
                arguments(PLAIN.replace("4096", "1.5"), "is not a number of bytes"),
                arguments(PLAIN.replace("4096", "256.000"), "could be 256 or 256000"),
                arguments(PLAIN.replace("4096", "1.03E+08"), "may have been rounded"),
                arguments(PLAIN.replace("1048576", "9".repeat(30)), "above the limit of 64 TiB"),
                arguments(PLAIN + "7,0,free,0xa00,oops,0x0", "line 5: Size \"oops\""),
                arguments(PLAIN + "7,\"" + ROW.repeat(3), "line 5: a quote that opens here"),
                arguments(PLAIN + "7,\"" + ROW.repeat(9000), "line 5: a quote that opens here"),
                arguments(PLAIN + ROW.strip().repeat(5000), "line 5: the line is longer than the limit of 65,536"));
    }

    @ParameterizedTest(name = "{1}")
    @MethodSource("refusals")
    void refusesWithTheLineAndTheCause(String content, String message) {
        assertThatThrownBy(() -> read(content)).isInstanceOf(TraceException.class)
                .hasMessageContaining("t.csv").hasMessageContaining(message);
    }

    static Stream<byte[]> otherFiles() throws IOException {
        byte[] noise = new byte[1 << 18];
        new Random(1).nextBytes(noise);
        ByteArrayOutputStream archive = new ByteArrayOutputStream();
        try (ZipOutputStream zip = new ZipOutputStream(archive)) {
            zip.putNextEntry(new ZipEntry("t.csv"));
            zip.write(PLAIN.getBytes(UTF_8));
        }
        return Stream.concat(Stream.of(noise, new byte[100], archive.toByteArray()), Stream.of("hello\n",
                "[ 311][10:15:01:120441][info  ] ----- RMM LOG BEGIN [PTDS DISABLED] -----\n",
                "{\"traceEvents\": [" + "{\"ph\": \"X\", \"size\": 1},".repeat(9000),
                "timestamp, memory.used [MiB]\n2026/03/02 10:15:01.120, 12 MiB\n", "Name,Size\nweights,12\n")
                .map(text -> text.getBytes(UTF_8)));
    }

    @ParameterizedTest(name = "{index}")
    @MethodSource("otherFiles")
    void saysWhatIsReadWhenGivenAnythingElse(byte[] content) {
        assertThatThrownBy(() -> read(content)).isInstanceOf(TraceException.class)
                .hasMessageContainingAll("t.csv", HEADER.strip(), "PyTorch memory snapshot", "gzip");
    }

    @Test
    void namesAFileThatIsNotOne() {
        assertThatThrownBy(() -> read(directory.resolve("gone"))).hasMessageContaining("gone: no such file");
        assertThatThrownBy(() -> read(directory)).hasMessageContaining("is a directory");
    }

    @Test
    void readsARealTraceToItsEnd() throws IOException {
        assertThat(read(Fixtures.MLP_RAGGED))
                .hasSize(33_616)
                .endsWith(new TraceRow(33_617, 1, 1_436_649, Action.FREE, 0x7fbcf4a17c00L, 40960, 0, ""));
    }

    @Test
    void aTraceFromTheFirstReleaseOpensWhole() throws IOException {
        assertThat(read(Fixtures.RECORDED.resolve("0.1.0.csv"))).hasSize(15).contains(
                new TraceRow(4, 1, 27_129_010_326L, Action.ALLOCATE, 0x40300c00000L, 1 << 24, 0x55d0c0de1000L, ""),
                new TraceRow(8, 2, 27_129_017_762L, Action.FREE, 0x40281200000L, 70_000, 2, ""),
                new TraceRow(9, 1, 27_129_017_846L, Action.FAILURE, 0, 1 << 25, 0, ""),
                new TraceRow(12, 1, 27_129_039_715L, Action.FAILURE, 0, Long.MAX_VALUE, 0, ""));
        assertThat(notes).isEmpty();
    }
}
