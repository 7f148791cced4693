package io.lazyfree.tools.report;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.History.Block;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Demand;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;

/** A replay as one page that needs no script and no other file. */
public final class HtmlPage {
    /** How every page begins, by which one is known again. */
    private static final String OPENING = "<!DOCTYPE html>\n<!-- lazyfree replay -->\n";
    private static final int LISTED_BLOCKS = 10;

    private HtmlPage() {}

    /** Refuses, before any work is done, a file that cannot be written or that holds something else. */
    public static void checkTarget(Path file) throws IOException {
        if (Files.isDirectory(file)) {
            throw new IOException("--html: " + file + " is a directory");
        }
        Path directory = file.toAbsolutePath().getParent();
        if (!Files.isDirectory(directory)) {
            throw new IOException("--html: there is no directory " + directory);
        }
        if (!Files.isWritable(Files.exists(file) ? file : directory)) {
            throw new IOException("--html: no permission to write " + file);
        }
        if (Files.isRegularFile(file) && Files.size(file) > 0) {
            try (InputStream in = Files.newInputStream(file)) {
                if (!Arrays.equals(in.readNBytes(OPENING.length()), OPENING.getBytes(UTF_8))) {
                    throw new IOException("--html: " + file + " exists and is not a page from an earlier replay;"
                            + " remove it or choose another name");
                }
            }
        }
    }

    public static void write(Path file, Report report, History history) throws IOException {
        byte[] page = (OPENING + head(report) + "<style>\n" + style() + "</style>\n" + body(report, history))
                .getBytes(UTF_8);
        try {
            Files.write(file, page);
        } catch (IOException e) {
            throw new IOException("--html: cannot write " + file + " (" + Text.reason(e) + ")", e);
        }
    }

    private static String style() throws IOException {
        try (InputStream in = HtmlPage.class.getResourceAsStream("page.css")) {
            return new String(in.readAllBytes(), UTF_8);
        }
    }

    private static String title(Report report) {
        return Text.printable(String.valueOf(report.trace().path().getFileName()));
    }

    private static Markup head(Report report) {
        return new Markup().add("""
                <html lang="en">
                <head>
                <meta charset="utf-8">
                <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
                <meta name="viewport" content="width=device-width, initial-scale=1">
                <title>%s: lazyfree replay</title>""", title(report));
    }

    private static Markup body(Report report, History history) {
        Markup page = new Markup().add("</head>\n<body>\n<main>");
        summary(page, report);
        if (!history.slices().isEmpty()) {
            page.add("<h2>Live and reserved over time</h2>");
            new TimelineChart(history.slices(), report.setup().limit()).draw(page);
        }
        List<Demand.SizeClass> sizes = report.trace().demand().histogram();
        if (!sizes.isEmpty()) {
            page.add("<h2>Allocation sizes</h2>\n<p class=\"quiet\">Over the whole trace.</p>");
            SizeChart.draw(page, sizes);
        }
        History.Peak peak = history.peak();
        if (!peak.blocks().isEmpty()) {
            peak(page, peak);
        }
        return page.add("</main>\n</body>\n</html>");
    }

    private static void summary(Markup page, Report report) {
        page.add("<p class=\"quiet\">lazyfree replay</p>\n<h1>%s</h1>", title(report))
                .add("<p class=\"quiet\">%s &middot; %s</p>", report.contents(), report.setup().describe())
                .add("<section class=\"%s\">", report.outcome().ranOutOfMemory() ? "bad" : "good")
                .add("<p class=\"verdict\">%s</p>", report.verdict());
        report.refusals().forEach(refusal -> page.add("<p>%s</p>", refusal));
        page.add("</section>\n<dl>");
        report.figures().forEach(figure -> page.add("<div><dt>%s</dt><dd><b>%s</b>%s</dd></div>",
                figure.label(), figure.value(), figure.detail()));
        page.add("</dl>");
        report.notes().forEach(note -> page.add("<p class=\"quiet\">%s</p>", note));
    }

    private static void peak(Markup page, History.Peak peak) {
        page.add("<h2>Address space at the peak</h2>")
                .add("<p class=\"quiet\">After line %d: %s live in %s, and %s reserved. Rows are labelled"
                        + " by their offset in the map. Point at a block for its line, and its address in the"
                        + " replay.</p>", peak.line(), Text.size(peak.liveBytes()),
                        Text.count(peak.blocks().size(), "block"), Text.size(peak.reservedBytes()));
        new AddressMap(peak).draw(page);
        page.add("<h2>Largest blocks at the peak</h2>\n<table>")
                .add("<tr><th>Size</th><th>Share of live</th><th>Allocated on line</th><th>Address</th></tr>");
        peak.blocks().stream().sorted(Comparator.comparingLong(Block::size).reversed()).limit(LISTED_BLOCKS)
                .forEach(block -> page.add("<tr><td>%s</td><td>%s</td><td>%d</td><td><code>%#x</code></td></tr>",
                        Text.size(block.size()), Text.percent(block.size(), peak.liveBytes()), block.line(),
                        block.address()));
        page.add("</table>");
    }
}
