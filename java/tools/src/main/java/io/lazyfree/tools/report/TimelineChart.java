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
    private static final int LEFT = 70;
    private static final int RIGHT = WIDTH - 10;
    private static final int TOP = 12;
    private static final int BOTTOM = HEIGHT - 44;
    private static final int TIPS = 100;

    private final History history;
    private final Clock clock;
    private final List<Slice> slices;
    private final OptionalLong limit;
    private final long gridStep;
    private final long ceiling;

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
        axes(page);
        limit.ifPresent(bytes -> page.line("limit", LEFT, y(bytes), RIGHT, y(bytes)));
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
        StringBuilder path = new StringBuilder("M" + LEFT + " " + BOTTOM);
        for (int i = 0; i < slices.size(); i++) {
            path.append(String.format(Locale.ROOT, "V%.1fH%.1f", y(bytes.applyAsLong(slices.get(i))), x(i + 1)));
        }
        page.add("<path class=\"%s\" d=\"%sV%dZ\"/>", style, path, BOTTOM);
    }

    private void axes(Markup page) {
        for (long bytes = 0; bytes <= ceiling; bytes += gridStep) {
            page.line("grid", LEFT, y(bytes), RIGHT, y(bytes)).label(LEFT - 8, y(bytes) + 4, "end", Text.size(bytes));
        }
        int every = (slices.size() + 7) / 8;
        for (int i = 0; i < slices.size(); i += every) {
            page.line("grid", x(i), BOTTOM, x(i), BOTTOM + 5)
                    .label(x(i), BOTTOM + 19, "middle", label(i));
        }
        page.label(RIGHT, BOTTOM + 19, "end", label(slices.size()));
        page.label((LEFT + RIGHT) / 2.0, HEIGHT - 4, "middle",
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
        return LEFT + (RIGHT - LEFT) * slice / slices.size();
    }

    private double y(long bytes) {
        return BOTTOM - (BOTTOM - TOP) * (double) bytes / ceiling;
    }
}
