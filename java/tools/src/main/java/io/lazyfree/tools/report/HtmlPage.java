package io.lazyfree.tools.report;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lazyfree.TagUsage;
import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.History.Block;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Demand;
import io.lazyfree.tools.trace.Step;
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
            new TimelineChart(history, report.trace().clock(), report.setup().limit()).draw(page);
        }
        report.peakHeading().ifPresent(heading -> {
            page.add("<h2>Holders at the peak</h2>\n<p class=\"quiet\">%s</p>", heading);
            holders(page, report.trace().holdings().holdersAtPeak());
        });
        List<Demand.SizeClass> sizes = report.trace().demand().histogram();
        if (!sizes.isEmpty()) {
            page.add("<h2>Allocation sizes</h2>\n<p class=\"quiet\">Over the whole trace.</p>");
            SizeChart.draw(page, sizes);
        }
        History.Peak peak = history.peak();
        if (!peak.blocks().isEmpty()) {
            peak(page, report, peak);
        }
        return page.add("</main>\n</body>\n</html>");
    }

    private static void summary(Markup page, Report report) {
        page.add("<p class=\"quiet\">lazyfree replay</p>\n<h1>%s</h1>", title(report))
                .add("<p class=\"quiet\">%s &middot; %s</p>", report.contents(), report.setup().describe());
        report.job().forEach((label, value) -> page.add("<p class=\"quiet\">%s: %s</p>", label, value));
        page.add("<section class=\"%s\">", report.ranOutOfMemory() ? "bad" : report.completed() ? "good" : "unsure")
                .add("<p class=\"verdict\">%s</p>", report.verdict());
        report.fates().ifPresent(fates -> page.add("<p>Failures: %s.</p>", fates));
        for (Incident incident : report.incidents()) {
            page.add("<p>%s</p>", incident.headline()).add("<p class=\"quiet\">%s</p>", incident.circumstances());
            holders(page, incident.shownHolders());
        }
        page.add("</section>\n<dl>");
        report.figures().forEach(figure -> page.add("<div><dt>%s</dt><dd><b>%s</b>%s</dd></div>",
                figure.label(), figure.value(), figure.detail()));
        page.add("</dl>");
        report.notes().forEach(note -> page.add("<p class=\"quiet\">%s</p>", note));
    }

    private static void holders(Markup page, List<TagUsage> holders) {
        if (!holders.isEmpty()) {
            page.add("<table>\n<tr><th class=\"tag\">Tag</th><th>Live</th><th>Share</th><th>Blocks</th></tr>");
            Holders.rows(holders).forEach(row -> page.add(
                    "<tr><td class=\"tag\">%s</td><td>%s</td><td>%s</td><td>%s</td></tr>",
                    row.tag(), row.size(), row.share(), Text.count(row.blocks())));
            page.add("</table>");
        }
    }

    private static String origin(Report report, Step step) {
        String tag = step.tag() == 0 ? "" : Text.printable(report.trace().tags().get(step.tag())) + ", ";
        return tag + Moments.of(report.trace(), step);
    }

    private static void peak(Markup page, Report report, History.Peak peak) {
        page.add("<h2>Address space at the peak</h2>")
                .add("<p class=\"quiet\">After line %d: %s live in %s, and %s reserved. Rows are labelled"
                        + " by their offset in the map. Point at a block for its line, and its address in the"
                        + " replay.</p>", peak.line(), Text.size(peak.liveBytes()),
                        Text.count(peak.blocks().size(), "block"), Text.size(peak.reservedBytes()));
        new AddressMap(peak, block -> origin(report, block.step())).draw(page);
        page.add("<h2>Largest blocks at the peak</h2>\n<table>")
                .add("<tr><th>Size</th><th>Share of live</th><th>Allocated</th><th>Address</th></tr>");
        peak.blocks().stream().sorted(Comparator.comparingLong(Block::size).reversed()).limit(LISTED_BLOCKS)
                .forEach(block -> page.add("<tr><td>%s</td><td>%s</td><td>%s</td><td><code>%#x</code></td></tr>",
                        Text.size(block.size()), Text.percent(block.size(), peak.liveBytes()),
                        origin(report, block.step()), block.address()));
        page.add("</table>");
    }
}
