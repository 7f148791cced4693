package io.lazyfree.tools.trace;

import de.siegmar.fastcsv.reader.CsvParseException;
import de.siegmar.fastcsv.reader.CsvReader;
import de.siegmar.fastcsv.reader.CsvRecord;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** The header of a trace: what parts the cells, and which cell means what. */
final class TraceHeader {
    static final String USUAL = "Thread,Time,Action,Pointer,Size,Stream";

    private static final List<String> REQUIRED = List.of("Action", "Pointer", "Size");
    private static final List<String> USED = List.of("Thread", "Action", "Pointer", "Size", "Stream");
    private static final Pattern NAME = Pattern.compile(String.join("|", REQUIRED), Pattern.CASE_INSENSITIVE);

    private final char separator;
    private final CsvReader.CsvReaderBuilder dialect;
    private final boolean holdsUsual;
    private final List<String> names;
    private final int thread;
    private final int time;
    private final int action;
    private final int pointer;
    private final int size;
    private final int stream;
    private final int lastUsed;

    private TraceHeader(String line, char separator) {
        this.separator = separator;
        this.dialect = CsvReader.builder().fieldSeparator(separator)
                .allowExtraFields(true).allowMissingFields(true).allowExtraCharsAfterClosingQuote(true);
        this.holdsUsual = line.contains(USUAL);
        this.names = names(cells(line));
        this.thread = column("Thread");
        this.time = column("Time");
        this.action = column("Action");
        this.pointer = column("Pointer");
        this.size = column("Size");
        this.stream = column("Stream");
        this.lastUsed = USED.stream().mapToInt(this::column).max().orElseThrow();
    }

    static TraceHeader usual() {
        return new TraceHeader(USUAL, ',');
    }

    /** The reading of a line that lacks the fewest columns, if it has any of those that are required. */
    static Optional<TraceHeader> in(String line) {
        if (!NAME.matcher(line).find()) {
            return Optional.empty();
        }
        // No name that matters has a character that could not be decoded.
        String legible = line.replace("\ufffd", "");
        return ",;\t|".chars().mapToObj(separator -> new TraceHeader(legible, (char) separator))
                .filter(header -> header.names.size() > 1 && header.missing().size() < REQUIRED.size())
                .min(Comparator.comparingInt(header -> header.missing().size()));
    }

    private static List<String> names(List<String> cells) {
        return cells.stream().map(cell -> cell.toLowerCase(Locale.ROOT)).toList();
    }

    private int column(String name) {
        return names.indexOf(name.toLowerCase(Locale.ROOT));
    }

    List<String> missing() {
        return REQUIRED.stream().filter(name -> column(name) < 0).toList();
    }

    Optional<String> doubled() {
        return USED.stream().filter(name -> column(name) != names.lastIndexOf(name.toLowerCase(Locale.ROOT))).findAny();
    }

    /** Whether the columns are RMM's, in its order. */
    boolean holdsUsual() {
        return holdsUsual;
    }

    /** Whether RMM's header has a log collector's text around it, as its rows then will. */
    boolean isWrapped() {
        return holdsUsual && thread < 0;
    }

    boolean hasStreams() {
        return stream >= 0 || holdsUsual;
    }

    /** The cleaned cells of one record. There is at least one. */
    List<String> cells(String record) {
        List<CsvRecord> records = parse(record);
        if (records.isEmpty()) {
            return List.of(TraceCells.clean(record));
        }
        List<String> cells = new ArrayList<>(records.get(0).getFields());
        cells.replaceAll(TraceCells::clean);
        return cells;
    }

    boolean leavesQuoteOpen(String record) {
        return record.indexOf('"') >= 0 && parse(record + "\nnext").size() == 1;
    }

    private List<CsvRecord> parse(String text) {
        List<CsvRecord> records = new ArrayList<>(1);
        try {
            dialect.ofCsvRecord(text).forEach(records::add);
        } catch (CsvParseException tooManyCells) {
            records.clear();
        }
        return records;
    }

    boolean isRepeatedBy(List<String> cells) {
        return cells.size() > action && cells.get(action).equalsIgnoreCase("action") && names(cells).equals(names);
    }

    /** Whether these cells could be the start of a row, but are not a whole one. */
    boolean isIncomplete(List<String> cells) {
        return cells.size() <= lastUsed || cells.size() == lastUsed + 1 && cells.get(lastUsed).matches("(0[xX])?");
    }

    /** Whether cells have an action and a number where a row has them, or else all of a row's numbers. */
    boolean isFittedBy(List<String> cells) {
        int[] numeric = IntStream.of(thread, pointer, size, stream).filter(column -> column >= 0).toArray();
        long numbers = IntStream.of(numeric)
                .filter(column -> column < cells.size() && LogLines.isNumber(cells.get(column))).count();
        return action < cells.size() && (TraceCells.isAction(cells.get(action)) ? numbers > 0
                : numbers == numeric.length && cells.size() == names.size() && !LogLines.isNumber(cells.get(action)));
    }

    /** Throws {@link IllegalArgumentException}, with the cause, if the cells are not a row. */
    TraceRow row(long at, List<String> cells, String tag) {
        if (cells.size() <= lastUsed || cells.size() > names.size()
                && !cells.subList(names.size(), cells.size()).stream().allMatch(String::isEmpty)) {
            throw new IllegalArgumentException("the row has " + Text.count(cells.size(), "cell")
                    + ", but the header has " + names.size() + ": "
                    + Text.quote(String.join(String.valueOf(separator), cells)));
        }
        Action what = TraceCells.action(cells.get(action));
        return new TraceRow(at,
                thread < 0 ? 0 : TraceCells.handle("Thread", cells.get(thread), separator),
                time < 0 || time >= cells.size() ? TraceRow.NO_TIME : TraceCells.time(cells.get(time)),
                what,
                TraceCells.handle("Pointer", cells.get(pointer), separator),
                TraceCells.size(cells.get(size), what, separator),
                stream < 0 ? 0 : TraceCells.handle("Stream", cells.get(stream), separator),
                tag);
    }
}
