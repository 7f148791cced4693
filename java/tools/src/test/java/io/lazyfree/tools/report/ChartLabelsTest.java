package io.lazyfree.tools.report;

import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;

import java.awt.geom.Rectangle2D;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** No label of a chart touches another, or leaves the chart. */
class ChartLabelsTest {
    private static final Pattern LABEL =
            Pattern.compile("<text[^>]* x=\"(.*?)\" y=\"(.*?)\"(?: text-anchor=\"(.*?)\")?>(.*?)</text>");
    /** The width of a digit in DejaVu Sans, which is among the widest fonts that browsers choose. */
    private static final double DIGIT_WIDTH = 7.64;
    private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSS");

    @TempDir
    Path directory;

    @Test
    void whateverTheDuration() throws IOException {
        for (long micros = 1; micros < 40_000_000_000L; micros = micros * 5 / 3 + 1) {
            assertLegible(3, micros, 1 << 20);
        }
    }

    @Test
    void whateverTheNumberOfRowsInATraceWithoutTimes() throws IOException {
        for (int rows : new int[] {1, 2, 8, 9, 17, 57, 1001, 2049}) {
            assertLegible(rows, 0, 4096);
        }
    }

    @Test
    void whateverTheSizes() throws IOException {
        for (long bytes = 1; bytes < 1L << 32; bytes = 7 * bytes + 3) {
            assertLegible(11, 1000, bytes);
        }
    }

    private void assertLegible(int rows, long microsPerRow, long bytes) throws IOException {
        StringBuilder trace = new StringBuilder("Time,Action,Pointer,Size\n");
        for (int row = 0; row < rows; row++) {
            trace.append(TIME.format(LocalTime.NOON.plusNanos(1000 * microsPerRow * row)))
                    .append(",allocate,").append(row + 1).append(',').append(bytes).append('\n');
        }
        Path page = directory.resolve("page.html");
        assertThat(run("replay", Files.writeString(directory.resolve("t.csv"), trace), "--simulated=80g", "-q",
                "--no-find-limit", "--html", page).err()).isEmpty();
        List<String> parts = List.of(Files.readString(page).split("<svg "));
        assertThat(parts).hasSize(4);
        for (String chart : parts.subList(1, parts.size())) {
            List<Rectangle2D> taken = new ArrayList<>();
            for (Matcher label = LABEL.matcher(chart); label.find();) {
                Rectangle2D box = boxOf(label);
                String where = label.group() + " with " + rows + " rows of " + bytes + " B, " + microsPerRow + " us";
                assertThat(box.getMinX()).as(where).isBetween(0.0, 1000 - box.getWidth());
                assertThat(taken).as(where).noneMatch(box::intersects);
                taken.add(box);
            }
            assertThat(taken).isNotEmpty();
        }
    }

    private static Rectangle2D boxOf(Matcher label) {
        double width = DIGIT_WIDTH * label.group(4).length();
        double before = "end".equals(label.group(3)) ? width : "middle".equals(label.group(3)) ? width / 2 : 0;
        return new Rectangle2D.Double(
                Double.parseDouble(label.group(1)) - before, Double.parseDouble(label.group(2)) - 12, width, 14);
    }
}
