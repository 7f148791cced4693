package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.BufferPool;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

/** Where a pool's small blocks lie, for a {@link VictimPlan} to find a hole among them. No granule has both kinds. */
final class SmallBlocks {
    /** The end of each, by its address. */
    private final NavigableMap<Long, Long> ends = new TreeMap<>();

    /** Takes the start and the end of every block. */
    SmallBlocks(long[] occupied) {
        for (int i = 0; i < occupied.length; i += 2) {
            if (occupied[i + 1] - occupied[i] <= Eviction.SMALL) {
                ends.put(occupied[i], occupied[i + 1]);
            }
        }
    }

    /** Frees a block on paper, and returns where that opens a hole of so many bytes, or else -1. */
    long free(long address, long size, long bytes) {
        if (ends.remove(address) == null) {
            return -1;
        }
        // A hole reaches into the next granule only if that has small blocks too.
        long first = address & -BufferPool.GRANULE;
        long last = BufferPool.inGranules(address + size);
        Map.Entry<Long, Long> below = ends.lowerEntry(address);
        Long above = ends.higherKey(address);
        long start = below != null && below.getValue() > first - BufferPool.GRANULE ? below.getValue() : first;
        long end = above != null && above < last + BufferPool.GRANULE ? above : last;
        return end - start < bytes ? -1 : Math.max(start, address + size - bytes);
    }
}
