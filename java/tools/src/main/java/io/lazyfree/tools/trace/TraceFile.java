package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import java.io.BufferedInputStream;
import java.io.Closeable;
import java.io.EOFException;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;

/** The bytes of a file or a pipe, unpacked if they are gzip, whatever the name. */
final class TraceFile implements Closeable {
    private static final int BUFFER = 1 << 16;
    private static final int HEAD = 1 << 14;

    private final String name;
    private final InputStream bytes;
    private final String head;
    private final TimeLimit timeLimit;
    private long bytesRead;
    private long bytesInflated;
    private boolean archiveIsCut;

    private TraceFile(String name, InputStream raw, TimeLimit timeLimit) throws IOException {
        this.name = name;
        this.timeLimit = timeLimit;
        InputStream stored = new BufferedInputStream(new Counted(raw), BUFFER);
        this.bytes = peek(stored).startsWith("\u001f\u008b")
                ? new BufferedInputStream(new Unpacked(stored), BUFFER) : stored;
        this.head = peek(bytes);
        if (head.isEmpty() && archiveIsCut) {
            throw new EOFException();
        }
    }

    static TraceFile open(Path path, TimeLimit timeLimit) throws IOException {
        String name = Text.printable(path.toString());
        if (Files.isDirectory(path)) {
            throw new TraceException(name, "this is a directory, not a trace");
        }
        InputStream raw;
        try {
            raw = Files.newInputStream(path);
        } catch (IOException e) {
            throw new TraceException(name, Text.reason(e));
        }
        try {
            timeLimit.allowFor(name, Files.size(path));
            return new TraceFile(name, raw, timeLimit);
        } catch (IOException e) {
            raw.close();
            throw e instanceof ZipException || e instanceof EOFException ? damaged(name, e) : e;
        }
    }

    private static TraceException damaged(String name, IOException cause) {
        String detail = cause.getMessage() == null ? "it ends early" : cause.getMessage();
        return new TraceException(name, "the gzip data is damaged (" + detail + ")");
    }

    private static String peek(InputStream in) throws IOException {
        in.mark(HEAD);
        byte[] first = in.readNBytes(HEAD);
        in.reset();
        return new String(first, StandardCharsets.ISO_8859_1);
    }

    /** Safe to print. */
    String name() {
        return name;
    }

    /** The content from its first byte. It supports {@code mark}. */
    InputStream bytes() {
        return bytes;
    }

    /** The first bytes of the content, one character for each. */
    String head() {
        return head;
    }

    /** How much of the file, as it is on disk, has been read. */
    long bytesRead() {
        return bytesRead;
    }

    /** How much of the content has been read, or is about to be. */
    long bytesUnpacked() {
        return Math.max(bytesRead, bytesInflated);
    }

    TimeLimit timeLimit() {
        return timeLimit;
    }

    /** Whether gzip data stopped short. Known once everything has been read. */
    boolean archiveIsCut() {
        return archiveIsCut;
    }

    @Override
    public void close() throws IOException {
        bytes.close();
    }

    private final class Counted extends FilterInputStream {
        Counted(InputStream in) {
            super(in);
        }

        @Override
        public int read(byte[] target, int offset, int length) throws IOException {
            int count = in.read(target, offset, length);
            bytesRead += Math.max(count, 0);
            timeLimit.allowFor(name, bytesRead);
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
                int count = archiveIsCut ? -1 : super.read(target, offset, length);
                bytesInflated += Math.max(count, 0);
                return count;
            } catch (EOFException e) {
                archiveIsCut = true;
                return -1;
            } catch (ZipException e) {
                throw damaged(name, e);
            }
        }
    }
}
