package io.lazyfree.benchmarks;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/**
 * A trace as a slot, a stream and a size for each call, where size 0 is a free. Java and C++ replay one file of it,
 * which ends with the peak.
 */
record Steps(int[] slots, int[] streams, long[] sizes, long peakLiveBytes) {
    private static final int STEP_BYTES = 2 * Integer.BYTES + Long.BYTES;

    static Steps load(Path file) throws IOException {
        ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(file)).order(ByteOrder.nativeOrder());
        int count = bytes.remaining() / STEP_BYTES;
        Steps steps = new Steps(new int[count], new int[count], new long[count], bytes.getLong(count * STEP_BYTES));
        for (int i = 0; i < count; i++) {
            steps.slots[i] = bytes.getInt();
            steps.streams[i] = bytes.getInt();
            steps.sizes[i] = bytes.getLong();
        }
        return steps;
    }

    void save(Path file) throws IOException {
        ByteBuffer bytes = ByteBuffer.allocate(count() * STEP_BYTES + Long.BYTES).order(ByteOrder.nativeOrder());
        for (int i = 0; i < count(); i++) {
            bytes.putInt(slots[i]).putInt(streams[i]).putLong(sizes[i]);
        }
        Files.write(file, bytes.putLong(peakLiveBytes).array());
    }

    int count() {
        return sizes.length;
    }

    /** The spare room keeps two threads' blocks off one cache line. */
    int slotCount() {
        return Arrays.stream(slots).max().orElse(0) + 32;
    }

    int streamCount() {
        return Arrays.stream(streams).max().orElse(0) + 1;
    }
}
