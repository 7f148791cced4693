package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Lines.Line;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Reads a trace in RMM's log format, in constant memory.
 *
 * <p>It goes line by line, because a quote in one of a log's other lines must not swallow the rows below it.
 */
final class TraceReader implements Rows {
    private static final String WHAT_IS_READ = "replay reads an allocation log of lazyfree or RMM, which is CSV with"
            + " a header such as " + TraceHeader.USUAL + ", or a PyTorch memory snapshot from"
            + " torch.cuda.memory._dump_snapshot. Either may be compressed with gzip; unpack any other archive, and"
            + " save a spreadsheet as CSV";
    /** A log may have a few lines with a NUL above its header. A binary file of gigabytes is not read to its end. */
    private static final int MOST_BINARY_LINES = 10_000;
    private static final TraceHeader USUAL = TraceHeader.usual();
    /** A note may span lines, but one that holds rows is a stray quote that has swallowed them. */
    private static final Pattern SWALLOWED = Pattern.compile("(?i)\n(?>[^\n]*?\\b((de)?allocate|free)\\b)[^\n]*0x");
    /** A spreadsheet shows a cell that is too narrow as a run of #, and that row is no comment. */
    private static final Pattern SPOILT_CELL = Pattern.compile("#+|#[A-Z/0]+[!?]?");
    /** A whole file may end with one of these, and an editor may have taken its line break. */
    private static final List<String> LAST_MARKS = List.of("failed", "end");

    private final TraceFile file;
    private final Lines lines;
    private final Mark.Listener marks;
    private final Tally otherLines = new Tally();
    private final Tally prefixed = new Tally();
    private @Nullable TraceHeader header;
    private @Nullable TraceHeader nearMiss;
    private long nearMissLine;
    /** A line above the header that looks like a row, and must not be lost by passing as a title. */
    private long strayLine;
    private long binaryLines;
    private boolean hasMarks;
    private String tag = "";
    private long headlessLine;
    private long repeatedHeaderLine;
    private long cutLine;

    TraceReader(TraceFile file, Mark.Listener marks) throws IOException {
        if (file.head().isEmpty()) {
            throw new TraceException(file.name(), "the file is empty");
        }
        this.file = file;
        this.lines = new Lines(file);
        this.marks = marks;
    }

    @Override
    public @Nullable TraceRow next() throws IOException {
        for (Line line = lines.next(); line != null; line = lines.next()) {
            try {
                TraceRow row = header == null ? aboveHeader(line) : belowHeader(line, header);
                if (row != null) {
                    return row;
                }
            } catch (IllegalArgumentException e) {
                throw new TraceException(file.name(), line.number(), e.getMessage());
            }
        }
        if (header == null) {
            throw noHeader();
        }
        return null;
    }

    private TraceException notATrace() {
        return new TraceException(file.name(), "this is not a trace; " + WHAT_IS_READ);
    }

    /** Any other file may have a line that looks like a header or a row, so each message says what is read. */
    private TraceException noHeader() {
        if (nearMiss != null) {
            return new TraceException(file.name(), nearMissLine, "the header has no column "
                    + String.join(" or ", nearMiss.missing()) + "; " + WHAT_IS_READ);
        }
        return strayLine == 0 ? notATrace()
                : new TraceException(file.name(), strayLine, "this row has no header above it; " + WHAT_IS_READ);
    }

    private @Nullable TraceRow aboveHeader(Line line) throws IOException {
        if (line.text().indexOf('\0') >= 0 && ++binaryLines > MOST_BINARY_LINES) {
            throw notATrace();
        }
        TraceHeader found = line.clipped() ? null : TraceHeader.in(line.text()).orElse(null);
        if (found != null && found.missing().isEmpty()) {
            if (found.doubled().isPresent()) {
                throw new IllegalArgumentException("the header has two columns named " + found.doubled().get());
            }
            if (strayLine != 0) {
                throw noHeader();
            }
            header = found;
        } else if (takeMark(line) || line.text().startsWith("#")) {
            return null;
        } else if (LogLines.rowIn(line.text()) != null) {
            // A log that was rotated by size may begin in the middle of a row.
            if (strayLine > 1 || nearMiss != null && nearMiss.missing().size() == 1) {
                throw noHeader();
            }
            header = USUAL;
            headlessLine = line.number();
            return belowHeader(line, USUAL);
        } else if (LogLines.looksLikeRow(line.text())) {
            strayLine = strayLine <= 1 ? line.number() : strayLine;
        } else if (found != null && strayLine == 0) {
            nearMiss = found;
            nearMissLine = line.number();
        }
        return null;
    }

    private @Nullable TraceRow belowHeader(Line line, TraceHeader columns) throws IOException {
        String text = line.text();
        List<String> cells = columns.cells(text);
        if (isBlankOrComment(cells)) {
            takeMark(line);
            return null;
        }
        if (columns.isRepeatedBy(cells) || columns.holdsUsual() && text.contains(TraceHeader.USUAL)
                && !LogLines.looksLikeRow(text)) {
            repeatedHeaderLine = repeatedHeaderLine == 0 ? line.number() : repeatedHeaderLine;
            return null;
        }
        if (!line.ended() && (file.archiveIsCut() || columns.isIncomplete(cells) && !line.clipped())
                && (otherLines.count() == 0 || LogLines.beginsLikeRow(text) || LogLines.looksLikeRow(text))) {
            cutLine = takeMark(line) ? cutLine : line.number();
            return null;
        }
        try {
            TraceRow row = columns.isWrapped() ? rowWithin(line) : null;
            return row != null ? row : columns.row(line.number(), wholeRecord(line, cells, columns), tag);
        } catch (IllegalArgumentException notRow) {
            TraceRow row = columns.holdsUsual() ? rowWithin(line) : null;
            if (row == null && (LogLines.looksLikeRow(text) || columns.isFittedBy(cells))) {
                throw notRow;
            }
            if (row == null && !takeMark(line)) {
                otherLines.add(line.number());
            }
            return row;
        }
    }

    private static boolean isBlankOrComment(List<String> cells) {
        String first = cells.get(0);
        return first.isEmpty() ? cells.stream().allMatch(String::isEmpty)
                : first.charAt(0) == '#' && (cells.size() == 1 || !SPOILT_CELL.matcher(first).matches());
    }

    private @Nullable TraceRow rowWithin(Line line) {
        List<String> cells = LogLines.rowIn(line.text());
        if (cells == null) {
            return null;
        }
        prefixed.add(line.number());
        return USUAL.row(line.number(), cells, tag);
    }

    /** The cells of a line, with those of the lines below it that go on with a quoted cell of a row. */
    private List<String> wholeRecord(Line first, List<String> cells, TraceHeader columns) throws IOException {
        if (first.clipped()) {
            throw tooLong();
        }
        if (!columns.leavesQuoteOpen(first.text())) {
            return cells;
        }
        List<Line> below = new ArrayList<>();
        StringBuilder record = new StringBuilder(first.text());
        for (Line line = lines.next(); line != null; line = lines.next()) {
            below.add(line);
            record.append('\n').append(line.text());
            if (line.text().indexOf('"') >= 0 && !columns.leavesQuoteOpen(record.toString())) {
                List<String> all = columns.cells(record.toString());
                if (columns.isFittedBy(all) && all.stream().noneMatch(SWALLOWED.asPredicate())) {
                    return all;
                }
                break;
            }
            if (record.length() > Lines.LONGEST || LogLines.looksLikeRow(line.text())) {
                break;
            }
        }
        lines.unread(below);
        if (below.stream().allMatch(line -> line.text().isBlank())) {
            return cells;
        }
        throw new IllegalArgumentException("a quote that opens here is not closed on this line");
    }

    private static IllegalArgumentException tooLong() {
        return new IllegalArgumentException(
                "the line is longer than the limit of " + Text.count(Lines.LONGEST) + " characters");
    }

    /** Returns whether the line is a mark. Until one has named the format, they are comments like any other. */
    private boolean takeMark(Line line) throws IOException {
        Mark mark = Mark.in(line);
        boolean opens = mark != null && mark.kind().equals("format") && !mark.words().isEmpty()
                && mark.word(0).matches("[2-9]|[1-9]\\d{1,8}");
        if (mark == null || !hasMarks && !opens) {
            return false;
        }
        if (line.clipped()) {
            throw tooLong();
        }
        if (!line.ended() && !opens && !LAST_MARKS.contains(mark.kind())) {
            cutLine = line.number();
            return true;
        }
        hasMarks = true;
        try {
            if (opens || mark.kind().equals("tag")) {
                tag = opens ? "" : Mark.shorten(Mark.decode(String.join(" ", mark.words())));
            }
            marks.take(mark);
        } catch (IllegalArgumentException e) {
            if (line.ended()) {
                throw new IllegalArgumentException(
                        "the comment #lazyfree " + Text.printable(mark.kind()) + " is damaged: " + e.getMessage(), e);
            }
            cutLine = line.number();
        }
        return true;
    }

    @Override
    public List<String> notes() {
        List<String> notes = new ArrayList<>();
        if (header != null && !header.hasStreams()) {
            notes.add("The trace has no Stream column, so every row is on the default stream.");
        }
        if (headlessLine != 0) {
            notes.add("There is no header above the first row, on line " + headlessLine + ", so the columns are taken"
                    + " to be RMM's. The start of the log may be missing.");
        }
        if (strayLine != 0) {
            notes.add("The first line is only a part of a row, and was left out.");
        }
        if (repeatedHeaderLine != 0) {
            notes.add("The header comes again on line " + repeatedHeaderLine
                    + "; the rows below it count as the same run.");
        }
        otherLines.note("Passed over %s among the rows", "other line").ifPresent(notes::add);
        prefixed.note("Read %s from behind other text", "row").ifPresent(notes::add);
        if (file.archiveIsCut()) {
            notes.add("The gzip data ends early, so the end of the trace is missing.");
        }
        if (cutLine != 0) {
            notes.add("The last line, " + cutLine + ", is cut short and was left out.");
        }
        return notes;
    }
}
