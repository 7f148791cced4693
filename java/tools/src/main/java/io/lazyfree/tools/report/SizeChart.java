package io.lazyfree.tools.report;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Demand.SizeClass;
import java.util.List;
import java.util.Locale;

/** The size histogram: for each power of two, how many allocations it has, and what share of the bytes. */
final class SizeChart {
    private static final int WIDTH = 1000;
    private static final int ROW = 19;
    private static final int HEADING = 24;
    private static final int COUNTS = 130;
    private static final int BYTES = 570;
    /** The width of a column, which holds a bar and its label. */
    private static final int COLUMN = WIDTH - BYTES;

    private SizeChart() {}

    static void draw(Markup page, List<SizeClass> classes) {
        double mostAllocations = classes.stream().mapToLong(SizeClass::allocations).max().orElseThrow();
        double mostBytes = classes.stream().mapToDouble(SizeClass::bytes).max().orElseThrow();
        double allBytes = classes.stream().mapToDouble(SizeClass::bytes).sum();
        int height = HEADING + ROW * classes.size();
        page.openChart(WIDTH, height, "Allocations and bytes by size")
                .label(COUNTS - 10, 13, "end", "Size up to").label(COUNTS, 13, "start", "Allocations")
                .label(BYTES, 13, "start", "Share of all bytes allocated")
                .line("grid", COUNTS, HEADING - 3, COUNTS, height).line("grid", BYTES, HEADING - 3, BYTES, height);
        int widestLabel = Math.max(Markup.widthOf(Text.count((long) mostAllocations)), Markup.widthOf("100.0%"));
        int longestBar = COLUMN - widestLabel - 2 * Markup.LABEL_GAP;
        int y = HEADING;
        for (SizeClass sizes : classes) {
            page.label(COUNTS - 10, y + 12, "end", Text.size(sizes.upTo()));
            if (sizes.allocations() > 0) {
                String tip = Text.count(sizes.allocations(), "allocation") + " above " + Text.size(sizes.upTo() / 2)
                        + " and up to " + Text.size(sizes.upTo());
                double share = 100 * sizes.bytes() / allBytes;
                bar(page, "live", COUNTS, y, longestBar * (sizes.allocations() / mostAllocations),
                        Text.count(sizes.allocations()), tip);
                bar(page, "swing", BYTES, y, longestBar * (sizes.bytes() / mostBytes),
                        share < 0.1 ? "under 0.1%" : String.format(Locale.ROOT, "%.1f%%", share), tip);
            }
            y += ROW;
        }
        page.closeChart();
    }

    private static void bar(Markup page, String style, int x, int y, double length, String value, String tip) {
        double drawn = Math.max(1, length);
        page.box(style, x, y, drawn, ROW - 4, tip).label(x + drawn + Markup.LABEL_GAP, y + 12, "start", value);
    }
}
