package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;

/** A trace as pairs of a slot and a size, where size 0 is a free. Java and C++ replay the same file of them. */
record Steps(long[] pairs) {
    static Steps load(Path file) throws IOException {
        ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(file)).order(ByteOrder.nativeOrder());
        long[] pairs = new long[bytes.remaining() / Long.BYTES];
        bytes.asLongBuffer().get(pairs);
        return new Steps(pairs);
    }

    void save(Path file) throws IOException {
        ByteBuffer bytes = ByteBuffer.allocate(pairs.length * Long.BYTES).order(ByteOrder.nativeOrder());
        bytes.asLongBuffer().put(pairs);
        Files.write(file, bytes.array());
    }

    int count() {
        return pairs.length / 2;
    }

    long[] newSlots() {
        long highest = 0;
        for (int i = 0; i < pairs.length; i += 2) {
            highest = Math.max(highest, pairs[i]);
        }
        // The spare room keeps two threads' arrays off one cache line.
        return new long[(int) highest + 32];
    }

    long peakLiveBytes() {
        long[] sizes = newSlots();
        long live = 0;
        long peak = 0;
        for (int i = 0; i < pairs.length; i += 2) {
            live += pairs[i + 1] - sizes[(int) pairs[i]];
            sizes[(int) pairs[i]] = pairs[i + 1];
            peak = Math.max(peak, live);
        }
        return peak;
    }

    /** One pass. Returns its nanoseconds, and then frees what the trace leaves live. */
    long replay(GpuPool pool, GpuStream stream, long[] slots) {
        long start = System.nanoTime();
        for (int i = 0; i < pairs.length; i += 2) {
            int slot = (int) pairs[i];
            if (pairs[i + 1] != 0) {
                slots[slot] = pool.allocate(pairs[i + 1], stream);
            } else {
                pool.free(slots[slot]);
                slots[slot] = 0;
            }
        }
        long nanos = System.nanoTime() - start;
        for (int slot = 0; slot < slots.length; slot++) {
            if (slots[slot] != 0) {
                pool.free(slots[slot]);
                slots[slot] = 0;
            }
        }
        return nanos;
    }
}
