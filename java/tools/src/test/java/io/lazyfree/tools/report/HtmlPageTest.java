package io.lazyfree.tools.report;

import static io.lazyfree.tools.Fixtures.run;
import static io.lazyfree.tools.Fixtures.trace;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.tools.Fixtures;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class HtmlPageTest {
    private static final String ROW = "1,allocate,0x10,8388608,0";

    @TempDir
    Path directory;

    private String page(Path trace, String limit) throws IOException {
        Path page = directory.resolve("page.html");
        assertThat(run("replay", trace, "--simulated=80g", "--limit", limit, "-q", "--no-find-limit", "--html", page)
                .err()).isEmpty();
        return Files.readString(page);
    }

    @Test
    void hasThreeChartsAndNeedsNothingElse() throws IOException {
        String page = page(Fixtures.MLP_RAGGED, "1g");
        assertThat(page.split("<svg ")).hasSize(4);
        assertThat(page).contains("simulated device", "208.74 MiB live in", "98 MiB at 0x")
                .doesNotContain("<script", "src=", "href=", "url(", "NaN", "Infinity");
    }

    @Test
    void showsAnOutOfMemoryEvenOnTheFirstRow() throws IOException {
        assertThat(page(trace(directory.resolve("t.csv"), ROW), "2m"))
                .contains("out of memory on line 2", "requested 8 MiB", "<path class=\"refused\"")
                .doesNotContain("NaN");
    }

    @Test
    void saysThatATraceIsEmpty() throws IOException {
        assertThat(page(trace(directory.resolve("t.csv")), "1g")).contains("no rows").doesNotContain("<svg");
    }

    @Test
    void aFileNameStaysText() throws IOException {
        String page = page(trace(directory.resolve("<b title=\"%s\">&amp;\u001b.csv"), ROW), "1g");
        assertThat(page).contains("<h1>&lt;b title=&quot;%s&quot;&gt;&amp;amp;?.csv</h1>").doesNotContain("<b title");
    }

    @Test
    void staysSmallWithManyLiveBlocksOnManyStreams() throws IOException {
        String[] rows = IntStream.range(1, 100_000)
                .mapToObj(i -> "1,allocate," + i + "," + (1 + i * 7919L % 200_000) + "," + i % 50)
                .toArray(String[]::new);
        assertThat(page(trace(directory.resolve("t.csv"), rows), "70g"))
                .contains("in 99,999 blocks").hasSizeLessThan(1 << 20);
    }

    @Test
    void replacesAnEarlierPageButNoOtherFile() throws IOException {
        Path trace = trace(directory.resolve("t.csv"), ROW);
        assertThat(page(trace, "2m")).contains("limit 2 MiB");
        assertThat(page(trace, "1g")).contains("limit 1 GiB").doesNotContain("limit 2 MiB");

        Fixtures.Run run = run("replay", trace, "--simulated=1g", "--html", trace);
        assertThat(run.code()).isEqualTo(2);
        assertThat(run.err()).contains("is not a page from an earlier replay");
        assertThat(trace).content().contains(ROW);
    }

    @Test
    void aMissingDirectoryIsNamedBeforeAnyWork() {
        Fixtures.Run run = run("replay", "unread.csv", "--simulated=1g", "--html", directory.resolve("no/page.html"));
        assertThat(run.code()).isEqualTo(2);
        assertThat(run.err()).contains("there is no directory");
    }
}
