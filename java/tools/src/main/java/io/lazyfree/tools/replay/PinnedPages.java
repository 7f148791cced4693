package io.lazyfree.tools.replay;

import io.lazyfree.tools.trace.Account;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/** The pages under some blocks. A block whose pages had moved on when they were listed counts the smallest ones. */
final class PinnedPages {
    private static final Account.Run SMALLEST_PAGES = new Account.Run(0, 2 << 20, 0);

    private final TreeMap<Long, Account.Run> runs = new TreeMap<>();
    /** The ends of ranges that do not overlap, by their starts. */
    private final TreeMap<Long, Long> pinned = new TreeMap<>();
    private long room;

    PinnedPages(Account.State state) {
        state.pages().forEach(run -> runs.put(run.address(), run));
        room = state.reservedBytes();
    }

    /** Adds the block's pages, unless that would make more than the job had reserved. */
    boolean pin(long address, long size) {
        long last = address + size - 1;
        long start = pageAt(address);
        long end = pageAt(last) + runAt(last).size();
        if (size == 0 || end <= start) {
            return false;
        }
        Map.Entry<Long, Long> below = pinned.lowerEntry(start);
        start = below != null && below.getValue() > start ? below.getKey() : start;
        SortedMap<Long, Long> overlapping = pinned.subMap(start, end);
        end = overlapping.isEmpty() ? end : Math.max(end, overlapping.get(overlapping.lastKey()));
        long added = end - start - overlapping.entrySet().stream().mapToLong(it -> it.getValue() - it.getKey()).sum();
        if (added > room) {
            return false;
        }
        room -= added;
        overlapping.clear();
        pinned.put(start, end);
        return true;
    }

    private long pageAt(long address) {
        Account.Run run = runAt(address);
        return address - Math.floorMod(address - run.address(), run.size());
    }

    private Account.Run runAt(long address) {
        Map.Entry<Long, Account.Run> below = runs.floorEntry(address);
        Account.Run run = below == null ? SMALLEST_PAGES : below.getValue();
        return Long.compareUnsigned(address - run.address(), run.size() * run.count()) < 0 ? run : SMALLEST_PAGES;
    }
}
