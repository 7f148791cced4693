package io.lazyfree.tools.trace;

import de.siegmar.fastcsv.reader.CsvReader;
import de.siegmar.fastcsv.reader.CsvRecord;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.Reader;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/** The header of a trace: what parts the cells, and which cell means what. */
final class TraceHeader {
    /** The header must be among this many first lines. */
    static final int SEARCHED_LINES = 1000;

    private static final String USUAL = "Thread,Time,Action,Pointer,Size,Stream";
    private static final List<String> REQUIRED = List.of("Action", "Pointer", "Size");
    private static final List<String> USED = List.of("Thread", "Action", "Pointer", "Size", "Stream");

    private final long line;
    private final char separator;
    private final List<String> names;
    private final int thread;
    private final int action;
    private final int pointer;
    private final int size;
    private final int stream;
    private final int lastUsed;

    private TraceHeader(long line, char separator, List<String> cells) {
        this.line = line;
        this.separator = separator;
        this.names = names(cells);
        this.thread = column("Thread");
        this.action = column("Action");
        this.pointer = column("Pointer");
        this.size = column("Size");
        this.stream = column("Stream");
        this.lastUsed = USED.stream().mapToInt(this::column).max().orElseThrow();
    }

    /** Reads up to the header and no further, passing over titles and blank lines. */
    static TraceHeader find(BufferedReader text, String file) throws IOException {
        String nearMiss = null;
        long nearMissLine = 0;
        for (long line = 1; line <= SEARCHED_LINES; line++) {
            String content = text.readLine();
            if (content == null && line == 1) {
                throw new TraceException(file, "the file is empty");
            }
            if (content == null) {
                break;
            }
            for (char separator : ",;\t|".toCharArray()) {
                List<String> cells = dialect(separator).ofCsvRecord(content).stream()
                        .flatMap(record -> record.getFields().stream()).map(TraceCells::clean).toList();
                TraceHeader header = new TraceHeader(line, separator, cells);
                List<String> missing = REQUIRED.stream().filter(name -> header.column(name) < 0).toList();
                if (missing.isEmpty()) {
                    return header.checked(file);
                }
                // Rows above the header would be lost without a word if they passed as titles.
                if (header.looksLikeRow()) {
                    throw nearMiss != null ? new TraceException(file, nearMissLine, nearMiss)
                            : new TraceException(file, line, "this row has no header above it, such as " + USUAL);
                }
                if (cells.size() > 1 && missing.size() < REQUIRED.size()) {
                    nearMiss = "the header has no column " + String.join(" or ", missing) + "; the usual is " + USUAL;
                    nearMissLine = line;
                }
            }
        }
        throw nearMiss != null ? new TraceException(file, nearMissLine, nearMiss) : new TraceException(file,
                "no header such as " + USUAL + " within the limit of " + Text.count(SEARCHED_LINES, "line"));
    }

    private static CsvReader.CsvReaderBuilder dialect(char separator) {
        return CsvReader.builder().fieldSeparator(separator).skipEmptyLines(true)
                .allowExtraFields(true).allowMissingFields(true).allowExtraCharsAfterClosingQuote(true)
                .maxBufferSize(16 * TraceText.LONGEST_LINE);
    }

    private static List<String> names(List<String> cells) {
        return cells.stream().map(cell -> cell.toLowerCase(Locale.ROOT)).toList();
    }

    private int column(String name) {
        return names.indexOf(name.toLowerCase(Locale.ROOT));
    }

    private boolean looksLikeRow() {
        return names.size() >= REQUIRED.size()
                && Stream.of("allocate", "free", "allocate failure").anyMatch(names::contains);
    }

    private TraceHeader checked(String file) throws TraceException {
        for (String name : USED) {
            if (column(name) != names.lastIndexOf(name.toLowerCase(Locale.ROOT))) {
                throw new TraceException(file, line, "the header has two columns named " + name);
            }
        }
        return this;
    }

    long line() {
        return line;
    }

    boolean hasStreams() {
        return stream >= 0;
    }

    /** The records below the header, whose line numbers count from there. */
    CsvReader<CsvRecord> records(Reader rest) {
        return dialect(separator).ofCsvRecord(rest);
    }

    boolean isRepeatedBy(List<String> cells) {
        return cells.size() > action && cells.get(action).equalsIgnoreCase("action") && names(cells).equals(names);
    }

    /** Whether these cells could be the start of a row, but are not a whole one. */
    boolean isIncomplete(List<String> cells) {
        return cells.size() <= lastUsed || cells.size() == lastUsed + 1 && cells.get(lastUsed).matches("(0[xX])?");
    }

    /** Throws {@link IllegalArgumentException}, with the cause, if the cells are not a row. */
    TraceRow row(long at, List<String> cells) {
        if (cells.size() <= lastUsed || cells.size() > names.size()
                && !cells.subList(names.size(), cells.size()).stream().allMatch(String::isEmpty)) {
            throw new IllegalArgumentException("the row has " + Text.count(cells.size(), "cell")
                    + ", but the header has " + names.size() + ": "
                    + Text.quote(String.join(String.valueOf(separator), cells)));
        }
        Action what = TraceCells.action(cells.get(action));
        return new TraceRow(at,
                thread < 0 ? 0 : TraceCells.handle("Thread", cells.get(thread), separator),
                what,
                TraceCells.handle("Pointer", cells.get(pointer), separator),
                TraceCells.size(cells.get(size), what, separator),
                stream < 0 ? 0 : TraceCells.handle("Stream", cells.get(stream), separator));
    }
}
