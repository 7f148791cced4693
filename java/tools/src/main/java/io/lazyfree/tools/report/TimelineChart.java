package io.lazyfree.tools.report;

import io.lazyfree.tools.replay.History;
import io.lazyfree.tools.replay.History.Slice;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Clock;
import java.util.List;
import java.util.Locale;
import java.util.OptionalLong;
import java.util.function.ToLongFunction;

/** Live and reserved bytes over the course of a replay. */
final class TimelineChart {
    private static final int WIDTH = 1000;
    private static final int HEIGHT = 320;
    private static final int RIGHT = WIDTH - 10;
    private static final int TOP = 12;
    private static final int BOTTOM = HEIGHT - 44;
    private static final int MOST_TICKS = 8;
    private static final int TIPS = 100;

    private final History history;
    private final Clock clock;
    private final List<Slice> slices;
    private final OptionalLong limit;
    private final long gridStep;
    private final long ceiling;
    private final int left;

    TimelineChart(History history, Clock clock, OptionalLong poolLimit) {
        this.history = history;
        this.clock = clock;
        this.slices = history.slices();
        long most = Math.max(1024, slices.stream().mapToLong(Slice::mostReserved).max().orElse(0));
        // A limit far above the data would flatten it.
        this.limit = poolLimit.stream().filter(bytes -> bytes <= 2 * most).findAny();
        long highest = Math.max(most, limit.orElse(0));
        this.gridStep = Long.highestOneBit(highest / 3);
        this.ceiling = (highest / gridStep + 1) * gridStep;
        this.left = Math.max(Markup.marginForSizes(gridStep, ceiling), Markup.widthOf(label(0)) / 2);
    }

    void draw(Markup page) {
        page.add("<p class=\"legend\">").key("reserved", "Reserved").key("live", "Live");
        if (slices.stream().anyMatch(slice -> slice.leastLive() != slice.mostLive())) {
            page.key("swing", "Live, between its low and its high");
        }
        limit.ifPresent(bytes -> page.key("limit", "Limit"));
        if (slices.stream().anyMatch(Slice::refused)) {
            page.key("refused", "Out of memory");
        }
        if (slices.stream().anyMatch(Slice::rescued)) {
            page.key("rescued", "No room at first; no caller was told");
        }
        page.add("</p>").openChart(WIDTH, HEIGHT, "Live and reserved bytes over the trace");
        area(page, "reserved", Slice::mostReserved);
        area(page, "swing", Slice::mostLive);
        area(page, "live", Slice::leastLive);
        sizeAxis(page);
        timeAxis(page);
        limit.ifPresent(bytes -> page.line("limit", left, y(bytes), RIGHT, y(bytes)));
        for (int i = 0; i < slices.size(); i++) {
            if (slices.get(i).refused()) {
                page.line("refused", x(i + 0.5), TOP, x(i + 0.5), BOTTOM);
            } else if (slices.get(i).rescued()) {
                page.line("rescued", x(i + 0.5), TOP, x(i + 0.5), TOP + 14);
            }
        }
        tips(page);
        page.closeChart();
    }

    private void area(Markup page, String style, ToLongFunction<Slice> bytes) {
        StringBuilder path = new StringBuilder("M" + left + " " + BOTTOM);
        for (int i = 0; i < slices.size(); i++) {
            path.append(String.format(Locale.ROOT, "V%.1fH%.1f", y(bytes.applyAsLong(slices.get(i))), x(i + 1)));
        }
        page.add("<path class=\"%s\" d=\"%sV%dZ\"/>", style, path, BOTTOM);
    }

    private void sizeAxis(Markup page) {
        for (long bytes = 0; bytes <= ceiling; bytes += gridStep) {
            page.line("grid", left, y(bytes), RIGHT, y(bytes))
                    .label(left - Markup.LABEL_GAP, y(bytes) + 4, "end", Text.size(bytes));
        }
    }

    /** Both ends have a label. A tick between them is left out if its label would touch or repeat a neighbour's. */
    private void timeAxis(Markup page) {
        String last = label(slices.size());
        double freeUntil = RIGHT - Markup.widthOf(last) - Markup.LABEL_GAP;
        double freeFrom = 0;
        String previous = "";
        int every = (slices.size() + MOST_TICKS - 1) / MOST_TICKS;
        for (int i = 0; i < slices.size(); i += every) {
            String text = label(i);
            double half = Markup.widthOf(text) / 2.0;
            boolean repeats = i > 0 && (text.equals(previous) || text.equals(last));
            if (!repeats && x(i) - half >= freeFrom && x(i) + half <= freeUntil) {
                page.line("grid", x(i), BOTTOM, x(i), BOTTOM + 5).label(x(i), BOTTOM + 19, "middle", text);
                freeFrom = x(i) + half + Markup.LABEL_GAP;
                previous = text;
            }
        }
        page.line("grid", RIGHT, BOTTOM, RIGHT, BOTTOM + 5).label(RIGHT, BOTTOM + 19, "end", last);
        page.label((left + RIGHT) / 2.0, HEIGHT - 4, "middle",
                history.isTimed() ? "recorded time, from " + clock.show(history.start(0)) : "line of the trace");
    }

    private String label(int slice) {
        return history.isTimed() ? clock.timeOfDay(history.start(slice)) : Text.count(history.start(slice));
    }

    private void tips(Markup page) {
        int every = (slices.size() + TIPS - 1) / TIPS;
        for (int from = 0; from < slices.size(); from += every) {
            int to = Math.min(from + every, slices.size());
            Slice all = slices.subList(from, to).stream().reduce(Slice::then).orElseThrow();
            page.box("tip", x(from), TOP, x(to) - x(from), BOTTOM - TOP, "Lines " + Text.count(all.firstLine()) + " to "
                    + Text.count(all.lastLine()) + (history.isTimed() ? ", from " + label(from) : "") + ": at most "
                    + Text.size(all.mostLive()) + " live and " + Text.size(all.mostReserved()) + " reserved");
        }
    }

    private double x(double slice) {
        return left + (RIGHT - left) * slice / slices.size();
    }

    private double y(long bytes) {
        return BOTTOM - (BOTTOM - TOP) * (double) bytes / ceiling;
    }
}
