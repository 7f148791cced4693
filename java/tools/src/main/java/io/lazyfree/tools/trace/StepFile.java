package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.function.Predicate;

/** Steps in a temporary file, so that a trace of any length, or from a pipe, is parsed once and replayed often. */
public final class StepFile implements Closeable {
    private static final int STEP_BYTES = 4 * Long.BYTES + 3 * Integer.BYTES + 2;
    private static final Action[] ACTIONS = Action.values();

    private final FileChannel file;
    private final ByteBuffer buffer = ByteBuffer.allocate(STEP_BYTES * 4096);
    private long count;

    StepFile() throws IOException {
        try {
            file = FileChannel.open(Files.createTempFile("lazyfree-", ".steps"),
                    StandardOpenOption.READ, StandardOpenOption.WRITE, StandardOpenOption.DELETE_ON_CLOSE);
        } catch (IOException e) {
            throw unwritable(e);
        }
    }

    private static IOException unwritable(IOException cause) {
        return new IOException("cannot write a temporary file in " + System.getProperty("java.io.tmpdir") + " ("
                + Text.reason(cause) + "); choose another directory with java -Djava.io.tmpdir=DIR", cause);
    }

    public long count() {
        return count;
    }

    void add(Step step) throws IOException {
        if (!buffer.hasRemaining()) {
            flush();
        }
        buffer.putLong(step.line()).putLong(step.time()).put((byte) step.action().ordinal()).putInt(step.slot())
                .putLong(step.pointer()).putLong(step.size()).putInt(step.stream()).putInt(step.tag())
                .put((byte) (step.resizes() ? 1 : 0));
        count++;
    }

    private void flush() throws IOException {
        try {
            for (buffer.flip(); buffer.hasRemaining();) {
                file.write(buffer);
            }
        } catch (IOException e) {
            throw unwritable(e);
        }
        buffer.clear();
    }

    /** Hands over the steps from the first, for as long as the visitor returns true. */
    public void visit(Predicate<Step> visitor) throws IOException {
        flush();
        ByteBuffer in = ByteBuffer.allocate(buffer.capacity());
        long position = 0;
        for (int read = file.read(in, 0); read > 0; read = file.read(in, position)) {
            position += read;
            for (in.flip(); in.remaining() >= STEP_BYTES;) {
                Step step = new Step(in.getLong(), in.getLong(), ACTIONS[in.get()], in.getInt(), in.getLong(),
                        in.getLong(), in.getInt(), in.getInt(), in.get() != 0);
                if (!visitor.test(step)) {
                    return;
                }
            }
            in.compact();
        }
    }

    @Override
    public void close() throws IOException {
        file.close();
    }
}
