package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Account.Run;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Gathers the marks {@code pages} and {@code held} for the mark {@code failed} that follows them. */
final class Layout {
    /** Enough for 512 GiB in the smallest pages, and for 8 TiB in the usual ones. */
    private static final long MOST_PAGES = 1 << 18;

    private final List<Run> pages = new ArrayList<>();
    /** By address. Of two blocks that overlap, only the first counts. */
    private final Map<Long, Run> held = new LinkedHashMap<>();
    private long pageCount;

    void addPages(Mark mark) {
        long address = TraceCells.handle("the address", mark.word(0), ',');
        for (String word : mark.words().subList(1, mark.words().size())) {
            String[] factors = word.split("\\*", 2);
            Run run = new Run(address, size(factors[0]), factors.length > 1 ? Mark.amount("the count", factors[1]) : 1);
            if (run.count() > MOST_PAGES - pageCount) {
                throw new IllegalArgumentException("it passes the limit of " + Text.count(MOST_PAGES, "page"));
            }
            if (run.count() > 0) {
                pages.add(run);
            }
            pageCount += run.count();
            address += run.size() * run.count();
        }
    }

    void addHeld(Mark mark) {
        long address = TraceCells.handle("the address", mark.word(0), ',');
        held.putIfAbsent(address, new Run(address, size(mark.word(1)), 1));
    }

    private static long size(String word) {
        return TraceCells.size(word, TraceRow.Action.ALLOCATE, ',');
    }

    /** The account of a failure. What was gathered goes into it. */
    Account close(Mark failed) {
        boolean brief = pages.isEmpty() && !failed.values().containsKey("reservedBytes");
        Account account = new Account(failed.text("verdict"), failed.values().get("budget"), brief ? null
                : new Account.State(failed.amount("liveBytes"), failed.amount("reservedBytes"),
                        failed.amount("freeBytes"), List.copyOf(pages), List.copyOf(held.values())));
        pages.clear();
        held.clear();
        pageCount = 0;
        return account;
    }
}
