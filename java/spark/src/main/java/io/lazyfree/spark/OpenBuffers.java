package io.lazyfree.spark;

import io.lazyfree.DeviceBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.LongConsumer;

/** The buffers that a task has not closed, for the metrics of what is reclaimed. It is thread-safe. */
final class OpenBuffers {
    private static final int FIRST_SWEEP = 1024;

    private final List<DeviceBuffer> buffers = new ArrayList<>();
    private int nextSweep = FIRST_SWEEP;

    synchronized void add(DeviceBuffer buffer) {
        buffers.add(buffer);
        // Keeps a long task from collecting closed buffers. Doubling makes the cost per allocation constant.
        if (buffers.size() >= nextSweep) {
            buffers.removeIf(it -> !holdsBlock(it));
            nextSweep = Math.max(FIRST_SWEEP, 2 * buffers.size());
        }
    }

    /** Gives the size of each, and forgets them. */
    synchronized void drain(LongConsumer sizes) {
        buffers.stream().filter(OpenBuffers::holdsBlock).mapToLong(DeviceBuffer::size).forEach(sizes);
        buffers.clear();
    }

    private static boolean holdsBlock(DeviceBuffer buffer) {
        try {
            return buffer.address() != 0;
        } catch (IllegalStateException closed) {
            return false;
        }
    }
}
