package io.lazyfree.internal.buffers;

import java.util.NavigableMap;
import java.util.TreeMap;

/** Keeps the size of a growable block above its open slices, and above their copies in progress. */
final class Extent {
    private final Block block;
    /** How many ranges in use end at each offset. */
    private final NavigableMap<Long, Integer> ends = new TreeMap<>();

    Extent(Block block) {
        this.block = block;
    }

    synchronized long size() {
        return block.size;
    }

    /** Begins the use of a range, or throws if it lies beyond the size. */
    synchronized void enter(long offset, long length) {
        Copies.requireRange(block.size, offset, length);
        ends.merge(offset + length, 1, Integer::sum);
    }

    synchronized void leave(long end) {
        ends.computeIfPresent(end, (same, count) -> count == 1 ? null : count - 1);
    }

    synchronized void setSize(long bytes) {
        if (!ends.isEmpty() && ends.lastKey() > bytes) {
            throw new IllegalStateException("the buffer cannot shrink to " + bytes
                    + " bytes while a slice that ends at " + ends.lastKey() + " is open");
        }
        block.size = bytes;
    }
}
