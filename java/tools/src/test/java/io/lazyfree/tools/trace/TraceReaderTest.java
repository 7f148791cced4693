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
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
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
        try (TraceReader reader = TraceReader.open(file)) {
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
                .containsExactly(new TraceRow(5, 7, Action.ALLOCATE, 0xa00, 1048576, 16));
        assertThat(notes).isEmpty();
    }

    static Stream<Arguments> forms() {
        return Stream.of(
                arguments("no thread", PLAIN.replace("Thread,", "").replace("\n7,", "\n")),
                arguments("old times", PLAIN.replace('.', ':')),
                arguments("nil", PLAIN.replace("failure,0x0", "failure,(nil)")),
                arguments("decimal streams", PLAIN.replace("0x10\n", "16\n").replace("0x0\n", "0\n")),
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
    }

    @Test
    void findsColumnsByName() throws IOException {
        assertThat(read("size,pointer,action\n5,0xffffffffffffffff,free\n"))
                .containsExactly(new TraceRow(2, 0, Action.FREE, -1, 5, 0));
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
                arguments("hello\n", "no header such as"),
                arguments("\n".repeat(1000) + PLAIN, "limit of 1,000 lines"),
                arguments("PK\3\4", "save it as CSV"),
                arguments(ROW + PLAIN, "line 1: this row has no header"),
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
                arguments(PLAIN + "x".repeat(100_000), "line 5: the line is longer than the limit of 4,096"),
                arguments(PLAIN + ROW.repeat(5000) + "x".repeat(5000), "line 5005: the line is longer"));
    }

    @ParameterizedTest(name = "{1}")
    @MethodSource("refusals")
    void refusesWithTheLineAndTheCause(String content, String message) {
        assertThatThrownBy(() -> read(content)).isInstanceOf(TraceException.class)
                .hasMessageContaining("t.csv").hasMessageContaining(message);
    }

    @Test
    void namesAFileThatIsNotOne() {
        assertThatThrownBy(() -> read(directory.resolve("gone"))).hasMessageContaining("gone: no such file");
        assertThatThrownBy(() -> read(directory)).hasMessageContaining("is a directory");
    }

    @Test
    void readsARealTraceToItsEnd() throws IOException {
        assertThat(read(Fixtures.MLP_RAGGED))
                .hasSize(33_616).endsWith(new TraceRow(33_617, 1, Action.FREE, 0x7fbcf4a17c00L, 40960, 0));
    }
}
