package io.lazyfree.tools.trace;

import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Tells RMM's rows, whole or damaged, from the other lines of a process's log. */
final class LogLines {
    private static final String TIME = "\\d\\d?:\\d\\d:\\d\\d[.:]\\d+";
    private static final String HEX = "0[xX]\\p{XDigit}+|\\(nil\\)";
    private static final String ACTION = "allocate failure|allocate|deallocate|free";
    private static final String COLOUR = "\\e\\[[\\d;]*m";

    /** A row exactly as RMM writes it, at the end of a line or of a JSON string. */
    private static final Pattern ROW = Pattern.compile("(?<!\\d)(\\d{1,18}),(" + TIME + "),(" + ACTION + "),(" + HEX
            + "),(\\d+),(" + HEX + "|\\d+)\\s*+(?:" + COLOUR + ")?(?:$|(?:\\\\r)?(?:\\\\n)?\"[,}])");
    /** What a log collector puts before a line, or the start of a line that the row broke into. */
    private static final Pattern PREFIX = Pattern.compile("\\s|([\\]>|:)\"\\p{Cntrl}\\ufeff\\ufffd]|" + COLOUR + ")$");
    private static final Pattern FIRST_CELL = Pattern.compile("[\\s\"]*\\d+\"?([,;]|$)");
    private static final Pattern FIRST_CELLS =
            Pattern.compile("[\\s\"]*\\d+(\"?[,;\t|]\"?\\d\\d?:\\d\\d|\\W+" + TIME + "\\W+(" + ACTION + ")\\W+0x)");
    private static final Pattern SEPARATOR = Pattern.compile("[,;\t|]");
    private static final Pattern TIME_CELL = Pattern.compile(TIME);
    private static final Pattern HEX_CELL = Pattern.compile(HEX);
    private static final Pattern NUMBER_CELL = Pattern.compile("[-+]?[\\d.:]+|" + HEX);

    private LogLines() {}

    /** The six cells of the one row that a line holds, perhaps behind other text, or null. */
    static @Nullable List<String> rowIn(String line) {
        Matcher row = ROW.matcher(line);
        if (!row.find()) {
            return null;
        }
        String before = line.substring(0, row.start());
        boolean alone = before.isEmpty()
                || PREFIX.matcher(before).find() && !beginsLikeRow(before) && !looksLikeRow(before);
        return alone ? IntStream.rangeClosed(1, row.groupCount()).mapToObj(row::group).toList() : null;
    }

    static boolean beginsLikeRow(String line) {
        return FIRST_CELL.matcher(line).lookingAt();
    }

    /** Whether a line has two signs of a row. However a row is torn in two, one of its halves does. */
    static boolean looksLikeRow(String line) {
        List<String> cells =
                SEPARATOR.splitAsStream(line).map(TraceCells::clean).filter(cell -> !cell.isEmpty()).toList();
        // Spark draws its tables with bars.
        boolean wordless = cells.size() > 1 && !line.startsWith("|")
                && cells.stream().allMatch(NUMBER_CELL.asMatchPredicate().or(TraceCells::isAction));
        int signs = (cells.stream().anyMatch(TraceCells::isAction) ? 1 : 0)
                + (cells.stream().anyMatch(TIME_CELL.asMatchPredicate()) ? 1 : 0)
                + (cells.stream().anyMatch(HEX_CELL.asMatchPredicate()) ? 1 : 0) + (wordless ? 1 : 0);
        return signs >= 2 || FIRST_CELLS.matcher(line).lookingAt();
    }

    static boolean isNumber(String cell) {
        return NUMBER_CELL.matcher(cell).matches();
    }
}
