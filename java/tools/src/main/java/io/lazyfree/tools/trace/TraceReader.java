package io.lazyfree.tools.trace;

import de.siegmar.fastcsv.reader.CsvParseException;
import de.siegmar.fastcsv.reader.CsvRecord;
import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Reads a trace in RMM's log format row by row, in constant memory.
 *
 * <p>Rows come as they were recorded. Zero-byte rows, frees of unknown blocks and the like are for the
 * caller to judge. What cannot be read is a {@link TraceException}.
 */
public final class TraceReader implements Closeable {
    private final TraceText text;
    private final TraceHeader header;
    private final Iterator<CsvRecord> records;
    private long line;
    private long cutLine;
    private long repeatedHeaderLine;

    private TraceReader(TraceText text) throws IOException {
        BufferedReader lines = new BufferedReader(text);
        this.text = text;
        this.header = TraceHeader.find(lines, text.file());
        this.records = header.records(lines).iterator();
        this.line = header.line();
    }

    public static TraceReader open(Path file) throws IOException {
        TraceText text = TraceText.open(file);
        try {
            return new TraceReader(text);
        } catch (IOException | RuntimeException e) {
            text.close();
            throw e;
        }
    }

    /** The next row, or null at the end. */
    public @Nullable TraceRow next() throws IOException {
        while (hasRecord()) {
            CsvRecord record = records.next();
            line = header.line() + record.getStartingLineNumber();
            List<String> cells = cells(record);
            if (isBlankOrComment(cells)) {
                continue;
            }
            if (header.isRepeatedBy(cells)) {
                repeatedHeaderLine = repeatedHeaderLine == 0 ? line : repeatedHeaderLine;
                continue;
            }
            if ((text.archiveIsCut() || header.isIncomplete(cells)) && !hasRecord() && text.endsMidLine()) {
                cutLine = line;
                return null;
            }
            try {
                return header.row(line, cells);
            } catch (IllegalArgumentException e) {
                throw new TraceException(text.file(), line, e.getMessage());
            }
        }
        return null;
    }

    private boolean hasRecord() throws IOException {
        try {
            return records.hasNext();
        } catch (UncheckedIOException e) {
            throw e.getCause();
        } catch (CsvParseException e) {
            // Lines are bounded, so only a quoted cell can make a record outgrow the parser's buffer.
            throw new TraceException(text.file(), line + 1, "a quote that opens here or just below is never closed");
        }
    }

    private List<String> cells(CsvRecord record) throws TraceException {
        List<String> cells = new ArrayList<>(record.getFieldCount());
        for (int i = 0; i < record.getFieldCount(); i++) {
            String cell = record.getField(i);
            // A note may span lines, but one that holds rows is a stray quote that has swallowed them.
            if ((cell.indexOf('\n') >= 0 || cell.indexOf('\r') >= 0)
                    && cell.matches("(?is).*[\r\n].*\\b(allocate|free)\\b.*0x.*")) {
                throw new TraceException(text.file(), line, "a quote that opens here is not closed on this line");
            }
            cells.add(TraceCells.clean(cell));
        }
        return cells;
    }

    private static boolean isBlankOrComment(List<String> cells) {
        String first = cells.get(0);
        // A spreadsheet shows a cell that is too narrow as a run of #, and that row is no comment.
        return first.isEmpty() ? cells.stream().allMatch(String::isEmpty)
                : first.charAt(0) == '#' && (cells.size() == 1 || !first.matches("#+|#[A-Z/0]+[!?]?"));
    }

    /** How much of the file, as it is on disk, has been read. */
    long bytesRead() {
        return text.bytesRead();
    }

    /** What was passed over or assumed in the rows read so far, as sentences. */
    public List<String> notes() {
        List<String> notes = new ArrayList<>();
        if (!header.hasStreams()) {
            notes.add("The trace has no Stream column, so every row is on the default stream.");
        }
        if (repeatedHeaderLine != 0) {
            notes.add("The header comes again on line " + repeatedHeaderLine
                    + "; the rows below it count as the same run.");
        }
        if (text.archiveIsCut()) {
            notes.add("The gzip data ends early, so the end of the trace is missing.");
        }
        if (cutLine != 0) {
            notes.add("The last line, " + cutLine + ", is cut short and was left out.");
        }
        return notes;
    }

    @Override
    public void close() throws IOException {
        text.close();
    }
}
