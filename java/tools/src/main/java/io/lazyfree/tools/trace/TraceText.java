package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import java.io.EOFException;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PushbackInputStream;
import java.io.Reader;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Map;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;

/** The characters of a trace file: unpacked and decoded by what it holds, not by its name, in bounded lines. */
final class TraceText extends Reader {
    static final int LONGEST_LINE = 4096;

    private static final int BUFFER = 1 << 16;
    private static final int MAGIC = 4;
    private static final Map<String, String> OTHER_FORMATS = Map.of(
            "504b0304", "a zip archive or a workbook: unpack it, or save it as CSV",
            "d0cf11e0", "a workbook: save it as CSV",
            "28b52ffd", "compressed with zstd: unpack it first",
            "fd377a58", "compressed with xz: unpack it first",
            "425a6839", "compressed with bzip2: unpack it first");

    private final String file;
    private final Reader decoded;
    private long bytesRead;
    private boolean archiveIsCut;
    private long line = 1;
    private int column;
    private char previous;

    private TraceText(String file, InputStream raw) throws IOException {
        this.file = file;
        PushbackInputStream in = new PushbackInputStream(new Counted(raw), MAGIC);
        if (peek(in).startsWith("1f8b")) {
            in = new PushbackInputStream(new Unpacked(in), MAGIC);
        }
        String magic = peek(in);
        if (OTHER_FORMATS.containsKey(magic)) {
            throw new TraceException(file, "this is " + OTHER_FORMATS.get(magic));
        }
        this.decoded = new InputStreamReader(in, charset(magic));
    }

    static TraceText open(Path path) throws IOException {
        String file = Text.printable(path.toString());
        if (Files.isDirectory(path)) {
            throw new TraceException(file, "this is a directory, not a trace");
        }
        InputStream raw;
        try {
            raw = Files.newInputStream(path);
        } catch (IOException e) {
            throw new TraceException(file, Text.reason(e));
        }
        try {
            return new TraceText(file, raw);
        } catch (IOException e) {
            raw.close();
            throw e instanceof ZipException || e instanceof EOFException ? damaged(file, e) : e;
        }
    }

    private static TraceException damaged(String file, IOException cause) {
        String detail = cause.getMessage() == null ? "it ends early" : cause.getMessage();
        return new TraceException(file, "the gzip data is damaged (" + detail + ")");
    }

    private static String peek(PushbackInputStream in) throws IOException {
        byte[] first = in.readNBytes(MAGIC);
        in.unread(first);
        return HexFormat.of().formatHex(first);
    }

    /** Every cell that matters is ASCII, so the 8-bit encodings need not be told apart. */
    private static Charset charset(String magic) {
        if (magic.matches("fffe.*|..00..00")) {
            return StandardCharsets.UTF_16LE;
        }
        return magic.matches("feff.*|00..00..") ? StandardCharsets.UTF_16BE : StandardCharsets.UTF_8;
    }

    /** The file's name, safe to print. */
    String file() {
        return file;
    }

    /** How much of the file, as it is on disk, has been read. */
    long bytesRead() {
        return bytesRead;
    }

    /** Whether gzip data stopped short. Known once everything has been read. */
    boolean archiveIsCut() {
        return archiveIsCut;
    }

    /** Whether the last line has no line break. Known once everything has been read. */
    boolean endsMidLine() {
        return column > 0;
    }

    @Override
    public int read(char[] target, int offset, int length) throws IOException {
        int count;
        try {
            count = decoded.read(target, offset, length);
        } catch (ZipException e) {
            throw damaged(file, e);
        }
        for (int i = offset; i < offset + count; i++) {
            char next = target[i];
            if (next == '\r' || next == '\n') {
                line += next == '\n' && previous == '\r' ? 0 : 1;
                column = 0;
            } else if (++column > LONGEST_LINE) {
                throw new TraceException(file, line, "the line is longer than the limit of "
                        + Text.count(LONGEST_LINE) + " characters; is this a trace?");
            }
            previous = next;
        }
        return count;
    }

    @Override
    public void close() throws IOException {
        decoded.close();
    }

    private final class Counted extends FilterInputStream {
        Counted(InputStream in) {
            super(in);
        }

        @Override
        public int read() throws IOException {
            int next = in.read();
            bytesRead += next < 0 ? 0 : 1;
            return next;
        }

        @Override
        public int read(byte[] target, int offset, int length) throws IOException {
            int count = in.read(target, offset, length);
            bytesRead += Math.max(count, 0);
            return count;
        }

        /** A pipe cannot answer, and gzip looks for a further member only if there may be more. */
        @Override
        public int available() {
            return 1;
        }
    }

    /** A job that is killed while it writes through gzip leaves a cut archive, whose rows are still good. */
    private final class Unpacked extends GZIPInputStream {
        Unpacked(InputStream in) throws IOException {
            super(in, BUFFER);
        }

        @Override
        public int read(byte[] target, int offset, int length) throws IOException {
            try {
                return archiveIsCut ? -1 : super.read(target, offset, length);
            } catch (EOFException e) {
                archiveIsCut = true;
                return -1;
            }
        }
    }
}
