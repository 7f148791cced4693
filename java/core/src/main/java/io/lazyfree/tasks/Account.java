package io.lazyfree.tasks;

import io.lazyfree.ByteSize;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The bytes and the settings of a budget. The root of the tree stands for the pool, which counts its own bytes.
 *
 * <p>A parent knows a child only while that holds memory, so a budget that is dropped leaves nothing behind. The
 * arbiter's lock guards what is not volatile.
 */
final class Account {
    private static final int MOST_IN_A_REPORT = 8;

    final @Nullable Account parent;
    final int depth;
    final Line line = new Line();
    /** What tests have injected. */
    final AtomicInteger retries = new AtomicInteger();
    final AtomicInteger splits = new AtomicInteger();

    private final String name;
    private final Set<Account> childrenInUse = new HashSet<>();
    private volatile long limit;
    private volatile long used;
    /** The part of {@link #used} that has left its task and is in no store, which a spill handler may own. */
    private volatile long kept;
    private volatile long maxWaitNanos = Long.MAX_VALUE;
    private volatile boolean closed;

    Account(@Nullable Account parent, String name, long limit) {
        this.parent = parent;
        this.depth = parent == null ? 0 : parent.depth + 1;
        this.name = name;
        this.limit = limit;
    }

    boolean isRoot() {
        return parent == null;
    }

    /** Whether this is the other account, or lies inside it. */
    boolean isWithin(Account other) {
        Account at = this;
        while (at != null && at.depth > other.depth) {
            at = at.parent;
        }
        return at == other;
    }

    long used() {
        return used;
    }

    long kept() {
        return kept;
    }

    long limit() {
        return limit;
    }

    void setLimit(long bytes) {
        limit = bytes;
    }

    /** The innermost budget that has no room for so many more bytes. */
    @Nullable Account lacking(long bytes) {
        for (Account at = this; at.parent != null; at = at.parent) {
            if (bytes > at.limit - at.used) {
                return at;
            }
        }
        return null;
    }

    void addUsed(long bytes) {
        for (Account at = this; at.parent != null; at = at.parent) {
            if (at.used == 0) {
                at.parent.childrenInUse.add(at);
            }
            at.used += bytes;
            if (at.used == 0) {
                at.parent.childrenInUse.remove(at);
            }
        }
    }

    void addKept(long bytes) {
        for (Account at = this; at.parent != null; at = at.parent) {
            at.kept += bytes;
        }
    }

    void setMaxWait(long nanos) {
        maxWaitNanos = nanos;
    }

    long maxWaitNanos() {
        long least = Long.MAX_VALUE;
        for (Account at = this; at != null; at = at.parent) {
            least = Math.min(least, at.maxWaitNanos);
        }
        return least;
    }

    /** Uses up one injected fault of this budget or of one around it, if there is any. */
    boolean takeInjected(Function<Account, AtomicInteger> kind) {
        for (Account at = this; at != null; at = at.parent) {
            AtomicInteger left = kind.apply(at);
            if (left.get() > 0 && left.getAndUpdate(times -> Math.max(0, times - 1)) > 0) {
                return true;
            }
        }
        return false;
    }

    void close() {
        closed = true;
    }

    /** This account, or else the nearest around it that is open. A closed budget's limit binds nobody. */
    Account nearestOpen() {
        Account open = this;
        for (Account at = this; at.parent != null; at = at.parent) {
            open = at.closed ? at.parent : open;
        }
        return open;
    }

    void requireOpen() {
        for (Account at = this; at != null; at = at.parent) {
            if (at.closed) {
                throw new IllegalStateException("the budget " + at.fullName() + " is closed");
            }
        }
    }

    List<Account> descendantsInUse() {
        List<Account> inUse = new ArrayList<>(childrenInUse);
        for (int i = 0; i < inUse.size(); i++) {
            inUse.addAll(inUse.get(i).childrenInUse);
        }
        return inUse;
    }

    /** The largest users among the budgets inside this account, for a report. */
    String usage() {
        List<Account> inUse = descendantsInUse();
        int unlisted = inUse.size() - MOST_IN_A_REPORT;
        return inUse.isEmpty() ? "" : inUse.stream().sorted(Comparator.comparingLong(Account::used).reversed())
                .limit(MOST_IN_A_REPORT).map(Account::toString)
                .collect(Collectors.joining(", ", "; budgets: ", unlisted > 0 ? " and " + unlisted + " more" : ""));
    }

    /** Such as {@code tenant/job}. */
    String path() {
        Deque<String> names = new ArrayDeque<>();
        for (Account at = this; at.parent != null; at = at.parent) {
            names.push(at.name);
        }
        return String.join("/", names);
    }

    private String fullName() {
        return '"' + path() + '"';
    }

    @Override
    public String toString() {
        String cap = limit == Long.MAX_VALUE ? "" : " of " + ByteSize.format(limit);
        return fullName() + " " + ByteSize.format(used) + cap;
    }
}
