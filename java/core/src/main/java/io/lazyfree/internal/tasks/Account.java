package io.lazyfree.internal.tasks;

import io.lazyfree.ByteSize;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The bytes and the settings of a budget. The root of the tree stands for the pool, which enforces its own limit.
 *
 * <p>A parent knows a child only while that has memory or tasks, so a budget that is dropped leaves nothing behind.
 * Blocks refer to it, so it leads to the pool only while a request waits. The arbiter's lock guards it.
 */
public final class Account {
    private static final int MOST_IN_A_REPORT = 8;
    private static final long ALIGNMENT = 256;

    final @Nullable Account parent;
    final Account root;
    final WaitQueue queue = new WaitQueue(this);
    final Holders holders = new Holders();
    final Counters counters = new Counters();
    /** What tests have injected. */
    int injectedRetries;
    int injectedSplits;

    private final String name;
    private final int depth;
    private final Set<Account> childrenInUse = new HashSet<>();
    private final AtomicLong spillable = new AtomicLong();
    private final AtomicLong leastSpillable = new AtomicLong();
    private boolean isInUse;
    private volatile long limit;
    /** The limit, rounded as blocks are, so that a block of just that size fits. */
    private long capacity;
    private long used;
    private long refunds;
    private int openTasks;
    /** The part of {@link #used} from charges with a higher number than this. */
    private long recent;
    private long recentAfter = Long.MAX_VALUE;
    private volatile long maxWaitNanos = Long.MAX_VALUE;
    private volatile long longestStall = Long.MAX_VALUE;
    private volatile Timeouts timeouts = Timeouts.USUAL;
    private volatile boolean closed;

    Account(@Nullable Account parent, String name, long limit) {
        this.parent = parent;
        this.root = parent == null ? this : parent.root;
        this.name = name;
        setLimit(limit);
        this.depth = parent == null ? 0 : parent.depth + 1;
    }

    /** What a block of this size takes of the pool. */
    public static long occupied(long bytes) {
        return bytes > Long.MAX_VALUE - ALIGNMENT ? bytes : (bytes + ALIGNMENT - 1) & -ALIGNMENT;
    }

    public boolean isRoot() {
        return parent == null;
    }

    /** This account and those around it, the innermost first. */
    public List<Account> withAncestors() {
        List<Account> all = new ArrayList<>(depth + 1);
        for (Account at = this; at != null; at = at.parent) {
            all.add(at);
        }
        return all;
    }

    /** Whether this is the other account, or lies inside it. */
    public boolean isWithin(Account other) {
        Account at = this;
        while (at != null && at.depth > other.depth) {
            at = at.parent;
        }
        return at == other;
    }

    public long limit() {
        return limit;
    }

    long capacity() {
        return capacity;
    }

    void setLimit(long bytes) {
        limit = bytes;
        capacity = occupied(bytes);
    }

    /** In the root, it leaves out what was taken straight from the pool. */
    long used() {
        return used;
    }

    /** It is negative if the limit has been lowered below what is in use. */
    long room() {
        return capacity - used;
    }

    /** The innermost budget that is too small for so many bytes, or else the innermost that has no room for them. */
    @Nullable Account lacking(long bytes) {
        Account full = null;
        for (Account at = this; at.parent != null; at = at.parent) {
            if (bytes > at.capacity) {
                return at;
            }
            full = full == null && bytes > at.room() ? at : full;
        }
        return full;
    }

    /** Whether a request has room in every budget, and meets no queue, no injected fault and no closing. */
    boolean isClearFor(long bytes) {
        for (Account at = this; at != null; at = at.parent) {
            if (at.closed || (at.injectedRetries | at.injectedSplits) != 0 || !at.queue.isEmpty()
                    || bytes > at.room() && at.parent != null) {
                return false;
            }
        }
        return true;
    }

    void addUsed(long bytes, long chargeNumber) {
        for (Account at = this; at != null; at = at.parent) {
            at.used += bytes;
            if (bytes < 0) {
                at.refunds++;
            }
            if (chargeNumber > at.recentAfter) {
                at.recent += bytes;
            }
            if (at.openTasks == 0) {
                at.noteUse();
            }
        }
    }

    /** Counts blocks that have become idle in a store, or have ceased to be. It needs no lock. */
    public void addSpillable(long bytes) {
        for (Account at = this; at != null; at = at.parent) {
            at.leastSpillable.accumulateAndGet(at.spillable.addAndGet(bytes), Math::min);
        }
    }

    /** It includes what was idle in a store that was dropped, so only its changes are certain. */
    long spillable() {
        return spillable.get();
    }

    /** The lowest that {@link #spillable} has been since {@link #watchSpillable}. */
    long leastSpillable() {
        return Math.min(leastSpillable.get(), spillable());
    }

    /** Starts {@link #leastSpillable} afresh. */
    void watchSpillable() {
        leastSpillable.set(Long.MAX_VALUE);
        leastSpillable.accumulateAndGet(spillable(), Math::min);
    }

    void addTasks(int change) {
        for (Account at = this; at != null; at = at.parent) {
            at.openTasks += change;
            at.noteUse();
        }
    }

    private void noteUse() {
        if (isInUse != (used != 0 || openTasks != 0) && parent != null) {
            isInUse = !isInUse;
            if (isInUse) {
                parent.childrenInUse.add(this);
            } else {
                parent.childrenInUse.remove(this);
            }
        }
    }

    /** How many charges have been taken back. */
    long refunds() {
        return refunds;
    }

    int openTasks() {
        return openTasks;
    }

    /** From now on, {@link #recent} counts the charges that follow the one with this number. */
    void beginRecent(long chargeNumber) {
        recentAfter = chargeNumber;
        recent = 0;
    }

    long recent() {
        return recent;
    }

    public void setMaxWait(long nanos) {
        maxWaitNanos = nanos;
    }

    long maxWaitNanos() {
        return withAncestors().stream().mapToLong(at -> at.maxWaitNanos).min().orElseThrow();
    }

    /** Fails this budget's own requests once they have stalled for so long, even those that are waiting already. */
    public void setLongestStall(long nanos) {
        longestStall = nanos;
    }

    long longestStall() {
        return longestStall;
    }

    /** For the whole pool. */
    public void setTimeouts(Timeouts value) {
        root.timeouts = value;
    }

    Timeouts timeouts() {
        return root.timeouts;
    }

    void close() {
        closed = true;
    }

    /** This account, or else the nearest around it that is open. A closed budget's limit binds nobody. */
    public Account nearestOpen() {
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

    /** The budgets inside this account that hold memory. */
    List<Account> descendantsInUse() {
        List<Account> inUse = new ArrayList<>(childrenInUse);
        for (int i = 0; i < inUse.size(); i++) {
            inUse.addAll(inUse.get(i).childrenInUse);
        }
        inUse.removeIf(budget -> budget.used == 0);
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

    String fullName() {
        return '"' + path() + '"';
    }

    @Override
    public String toString() {
        String cap = limit == Long.MAX_VALUE ? "" : " of " + ByteSize.format(limit);
        return fullName() + " " + ByteSize.format(used) + cap;
    }
}
