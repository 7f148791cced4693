package io.lazyfree.tools.replay;

import io.lazyfree.tools.trace.Account;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** The pages under some blocks. A block whose pages had moved on when they were listed counts the smallest ones. */
final class PinnedPages {
    private static final long SMALLEST_PAGE = 2 << 20;

    private final TreeMap<Long, Account.Run> runs = new TreeMap<>();
    private final Set<Long> pinned = new HashSet<>();
    private long room;

    PinnedPages(Account.State state) {
        state.pages().forEach(run -> runs.put(run.address(), run));
        room = state.reservedBytes();
    }

    /** Adds the block's pages, unless that would make more than the job had reserved. */
    boolean pin(long address, long size) {
        List<Long> added = new ArrayList<>();
        long left = room;
        for (long at = address; at < address + size && left >= 0;) {
            Map.Entry<Long, Account.Run> below = runs.floorEntry(at);
            Account.Run run = below == null ? null : below.getValue();
            if (run == null || at - run.address() >= run.size() * run.count()) {
                run = new Account.Run(0, SMALLEST_PAGE, 0);
            }
            long page = at - Math.floorMod(at - run.address(), run.size());
            if (!pinned.contains(page)) {
                added.add(page);
                left -= run.size();
            }
            at = page + run.size();
        }
        if (left >= 0) {
            pinned.addAll(added);
            room = left;
        }
        return left >= 0;
    }
}
