package io.lazyfree.tools.trace;

import com.owlike.genson.EncodingAwareReaderFactory;
import io.lazyfree.tools.text.Text;
import java.io.IOException;
import java.io.Reader;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The lines of a text in bounded memory, however long they are. */
final class Lines {
    static final int LONGEST = 1 << 16;

    /** Only a stream with no end, such as a device's, has a line beyond this. */
    private static final long ENDLESS = 1L << 30;

    /**
     * A line, without its break.
     *
     * @param number counted from 1
     * @param text only the two ends, if it is clipped
     * @param clipped whether it is longer than {@link #LONGEST}
     * @param ended whether a line break follows, as one does on all but the last line
     */
    record Line(long number, String text, boolean clipped, boolean ended) {}

    private final String file;
    private final TimeLimit timeLimit;
    private final Reader decoded;
    private final char[] buffer = new char[1 << 14];
    private final StringBuilder text = new StringBuilder();
    private final Deque<Line> unread = new ArrayDeque<>();
    private int position;
    private int limit;
    private boolean afterReturn;
    private long number;

    Lines(TraceFile file) throws IOException {
        this.file = file.name();
        this.timeLimit = file.timeLimit();
        this.decoded = new EncodingAwareReaderFactory().createReader(file.bytes());
    }

    /** The next line, or null at the end. */
    @Nullable Line next() throws IOException {
        if (!unread.isEmpty()) {
            return unread.removeFirst();
        }
        text.setLength(0);
        long length = 0;
        while (hasMore()) {
            if (afterReturn && buffer[position] == '\n') {
                position++;
            }
            afterReturn = false;
            int start = position;
            while (position < limit && buffer[position] != '\n' && buffer[position] != '\r') {
                position++;
            }
            length += position - start;
            text.append(buffer, start, position - start);
            if (length > LONGEST) {
                text.delete(LONGEST / 2, text.length() - LONGEST / 2);
            }
            if (length > ENDLESS) {
                throw new TraceException(file, number + 1,
                        "the line is longer than the limit of " + Text.size(ENDLESS) + "; is this a trace?");
            }
            if (position < limit) {
                afterReturn = buffer[position++] == '\r';
                return new Line(++number, text.toString(), length > LONGEST, true);
            }
        }
        return length == 0 ? null : new Line(++number, text.toString(), length > LONGEST, false);
    }

    private boolean hasMore() throws IOException {
        timeLimit.check();
        if (position == limit) {
            position = 0;
            limit = Math.max(0, decoded.read(buffer));
        }
        return position < limit;
    }

    /** Puts back the lines that were read last. */
    void unread(List<Line> lines) {
        for (int i = lines.size() - 1; i >= 0; i--) {
            unread.addFirst(lines.get(i));
        }
    }
}
