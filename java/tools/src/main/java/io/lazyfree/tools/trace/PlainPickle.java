package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import net.razorvine.pickle.Opcodes;
import net.razorvine.pickle.Unpickler;
import org.jspecify.annotations.Nullable;

/**
 * Loads a pickle of dictionaries, lists, tuples, strings and numbers.
 *
 * <p>The library would also build dates, arrays and other objects by reflection, as a file tells it to. It never
 * sees the instructions that do so.
 */
final class PlainPickle extends Unpickler {
    private static final long LARGEST_FILE = 1L << 30;
    private static final long LONGEST_STRING = 1 << 24;
    /** Values that wait for their container, which each level of nesting adds to. Python lets 2,000 wait in each. */
    private static final int MOST_WAITING = 100_000;
    /** A snapshot's keys are short names. Any other key could be slow to compare, or collide with all the rest. */
    private static final int LONGEST_KEY = 256;
    /** The heap that gzipped data may take: this much, and so much more for each stored byte. */
    private static final long LEAST_HEAP = 48 << 20;
    private static final long HEAP_PER_BYTE = 250;

    private final TraceFile file;
    /** An estimate, without the characters of strings. */
    private long heapBytes;
    private long dictionaries;

    /** The content, and how many dictionaries it has. It may name each any number of times. */
    record Loaded(@Nullable Object root, long dictionaries) {}

    private PlainPickle(TraceFile file) {
        this.file = file;
    }

    /** Whether a file begins as a pickle of protocol 2 to 5 does. */
    static boolean begins(String head) {
        return head.length() > 1 && head.charAt(0) == Opcodes.PROTO && head.charAt(1) >= 2 && head.charAt(1) <= 5;
    }

    static Loaded read(TraceFile file) throws IOException {
        try {
            PlainPickle pickle = new PlainPickle(file);
            Object root = pickle.load(file.bytes());
            // gzip compares its checksum only when it is asked for more than it has.
            file.bytes().read();
            return new Loaded(root, pickle.dictionaries);
        } catch (TraceException | TimeLimit.Exceeded e) {
            throw e;
        } catch (IOException | RuntimeException e) {
            throw new TraceException(file.name(),
                    file.bytes().read() < 0 ? "the pickle is cut short" : "the pickle is damaged");
        } catch (OutOfMemoryError e) {
            throw new TraceException(file.name(), "the pickle does not fit the Java heap of "
                    + Text.size(Runtime.getRuntime().maxMemory()) + "; raise it, as in java -Xmx8g -jar");
        }
    }

    @Override
    protected Object dispatch(short opcode) throws IOException {
        if (file.bytesUnpacked() > LARGEST_FILE) {
            throw refuse("is larger than the limit of " + Text.size(LARGEST_FILE) + "; lower PyTorch's max_entries");
        }
        file.timeLimit().check();
        heapBytes += heapFor(opcode);
        dictionaries += opcode == Opcodes.EMPTY_DICT ? 1 : 0;
        if (heapBytes + 2 * file.bytesUnpacked() > LEAST_HEAP + HEAP_PER_BYTE * file.bytesRead()) {
            throw refuse("unpacks to far more than a snapshot of its size does; if it is one, gunzip it first");
        }
        if (stack.size() > MOST_WAITING) {
            throw refuse("is nested beyond the limit of " + Text.count(MOST_WAITING, "open value"));
        }
        switch (opcode) {
            case Opcodes.BINUNICODE, Opcodes.BINBYTES, Opcodes.BINSTRING -> checkLength();
            case Opcodes.SETITEM -> {
                Object value = stack.pop();
                stack.add(checkKey(stack.pop()));
                stack.add(value);
            }
            case Opcodes.SETITEMS -> {
                List<Object> items = stack.pop_all_since_marker();
                heapBytes += 16L * items.size();
                stack.add_mark();
                for (int i = 0; i < items.size(); i++) {
                    stack.add(i % 2 == 0 ? checkKey(items.get(i)) : items.get(i));
                }
            }
            case Opcodes.APPENDS -> {
                appendAll();
                return NO_RETURN_VALUE;
            }
            case Opcodes.PROTO, Opcodes.FRAME, Opcodes.STOP, Opcodes.MARK, Opcodes.NONE, Opcodes.NEWTRUE,
                    Opcodes.NEWFALSE, Opcodes.BININT, Opcodes.BININT1, Opcodes.BININT2, Opcodes.LONG1, Opcodes.BINFLOAT,
                    Opcodes.SHORT_BINUNICODE, Opcodes.SHORT_BINBYTES, Opcodes.SHORT_BINSTRING, Opcodes.EMPTY_DICT,
                    Opcodes.EMPTY_LIST, Opcodes.APPEND, Opcodes.EMPTY_TUPLE, Opcodes.TUPLE,
                    Opcodes.TUPLE1, Opcodes.TUPLE2, Opcodes.TUPLE3, Opcodes.MEMOIZE, Opcodes.BINPUT,
                    Opcodes.LONG_BINPUT, Opcodes.BINGET, Opcodes.LONG_BINGET -> { }
            case Opcodes.GLOBAL, Opcodes.STACK_GLOBAL, Opcodes.INST, Opcodes.BINPERSID, Opcodes.EXT1, Opcodes.EXT2,
                    Opcodes.EXT4 -> throw refuse("names Python classes or functions, as a saved model does and a memory"
                            + " snapshot does not; none was run");
            default -> throw refuse("is damaged, or holds more than the plain data of a memory snapshot");
        }
        return super.dispatch(opcode);
    }

    /** No more than {@link #HEAP_PER_BYTE}, so that a pickle which is not gzipped always passes. */
    private static int heapFor(short opcode) {
        return switch (opcode) {
            case Opcodes.BINGET, Opcodes.LONG_BINGET -> 6;
            case Opcodes.EMPTY_DICT, Opcodes.SETITEM, Opcodes.APPEND -> 128;
            case Opcodes.BININT, Opcodes.BININT1, Opcodes.BININT2, Opcodes.MARK -> 24;
            default -> 64;
        };
    }

    /** The library would copy the whole list for each batch. */
    @SuppressWarnings("unchecked")
    private void appendAll() {
        List<Object> items = stack.pop_all_since_marker();
        ((List<Object>) stack.peek()).addAll(items);
    }

    /** The library makes room for a string before it reads it. */
    private void checkLength() throws IOException {
        input.mark(Integer.BYTES);
        int length = ByteBuffer.wrap(input.readNBytes(Integer.BYTES)).order(ByteOrder.LITTLE_ENDIAN).getInt();
        input.reset();
        if (Integer.toUnsignedLong(length) > LONGEST_STRING) {
            throw refuse("has a string above the limit of " + Text.size(LONGEST_STRING));
        }
    }

    /** Returns the key to file a value under, which is empty for those that nothing looks up. */
    private String checkKey(@Nullable Object key) throws TraceException {
        if (key instanceof Collection || key instanceof Map) {
            throw refuse("is damaged: a list or a dictionary stands as a key");
        }
        return key instanceof String name && name.length() <= LONGEST_KEY ? name : "";
    }

    private TraceException refuse(String why) {
        return new TraceException(file.name(), "the pickle " + why);
    }
}
