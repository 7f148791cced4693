package io.lazyfree.tools.report;

import io.lazyfree.tools.text.Text;
import java.util.Locale;
import java.util.stream.LongStream;

/** Builds HTML and SVG from templates. Every argument is escaped, so that only a template can make a tag. */
final class Markup {
    /** The least space between a label and what is beside it. */
    static final int LABEL_GAP = 8;

    /** The browser chooses the font. This is the width of a digit in a wide one, at the charts' 12 px. */
    private static final int CHARACTER_WIDTH = 8;

    private final StringBuilder out = new StringBuilder();

    /** The room that a label needs in a chart. */
    static int widthOf(String label) {
        return CHARACTER_WIDTH * label.length();
    }

    /** The left margin of a chart whose vertical axis is labelled with the sizes 0, step, and so on up to last. */
    static int marginForSizes(long step, long last) {
        return LongStream.rangeClosed(0, last / step).mapToInt(i -> widthOf(Text.size(i * step))).max().orElseThrow()
                + LABEL_GAP;
    }

    /** Appends a template, as {@link String#format} fills it, and a line break. */
    Markup add(String template, Object... arguments) {
        Object[] safe = new Object[arguments.length];
        for (int i = 0; i < safe.length; i++) {
            safe[i] = arguments[i] instanceof Number ? arguments[i] : escape(arguments[i].toString());
        }
        out.append(String.format(Locale.ROOT, template, safe)).append('\n');
        return this;
    }

    /** Opens a chart that scales with the page, and scrolls where the page is too narrow to read it. */
    Markup openChart(int width, int height, String label) {
        return add("<div class=\"chart\"><svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">",
                width, height, label);
    }

    Markup closeChart() {
        return add("</svg></div>");
    }

    /** A text in a chart. The anchor is {@code start}, {@code middle} or {@code end}. */
    Markup label(double x, double y, String anchor, String text) {
        return add("<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>", x, y, anchor, text);
    }

    Markup line(String style, double x1, double y1, double x2, double y2) {
        return add("<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>", style, x1, y1, x2, y2);
    }

    /** A rectangle, with the text that appears under the pointer. */
    Markup box(String style, double x, double y, double width, double height, String tip) {
        return add("<rect class=\"%s\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"><title>%s</title></rect>",
                style, x, y, width, height, tip);
    }

    /** One entry of a legend. */
    Markup key(String style, String text) {
        return add("<span><i class=\"%s\"></i>%s</span>", style, text);
    }

    private static String escape(String text) {
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\"", "&quot;")
                .replace("'", "&#39;");
    }

    @Override
    public String toString() {
        return out.toString();
    }
}
