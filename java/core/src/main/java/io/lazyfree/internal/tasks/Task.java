package io.lazyfree.internal.tasks;

import io.lazyfree.ByteSize;
import io.lazyfree.GpuOutOfMemoryException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiPredicate;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * One scope of a budget, or one execution of the work of a {@link Run}. Blocks refer to it, so it must lead neither to
 * its scope nor, unless a request waits, to the pool. The arbiter's lock guards what is not volatile.
 */
final class Task {
    /** The innermost task that cannot go on while this thread is blocked. It may have ended. */
    private static final ThreadLocal<@Nullable Task> STACK = new ThreadLocal<>();

    private static long lastNumber;

    final Account account;
    final long number = ++lastNumber;
    /** Lower is older. Work inside other work is as old as that, which it holds up. */
    final long age;
    final long thread = Thread.currentThread().getId();
    /** Null if it cannot be repeated. */
    final @Nullable RunState run;
    /** The innermost task on its thread's stack when it began. */
    final @Nullable Task outer = innermostOnStack();
    /** Whether it is tied to its thread. Any thread may go on with a scope. */
    final boolean isOnStack;
    final HeldFailures failures = new HeldFailures();

    /** The open tasks that its thread has begun in this pool. */
    @Nullable Task olderOnThread;
    @Nullable Task newerOnThread;
    /** It has taken an unknown amount straight from the pool. */
    volatile boolean tookFromPool;
    /** Since it last had no spillable buffer, it has acquired one that nobody else had. */
    boolean hasAcquiredFirst;
    /** What its latest try has been charged before it has a block. It is an estimate, and is cleared with no lock. */
    long bytesInTry;
    volatile boolean rolledBack;
    /** It was thrown a report only to see whether its input can be split. */
    volatile boolean askedToSplit;
    /** The report that native code was given as text, and may have thrown in its own form. */
    volatile @Nullable GpuOutOfMemoryException nativeReport;

    private final String threadName = Thread.currentThread().getName();
    /** Native code may take blocks on its thread, of which Java does not hear. */
    private final boolean mayTakeUnseen;
    /** The spillable buffers that it keeps on the device, by their accounts and their blocks' addresses. */
    private final Map<Account, Map<Long, Acquired>> acquired = new HashMap<>();
    /** The waiting requests that keep it from going on. */
    private final Set<Request<?>> blockers = new LinkedHashSet<>();
    private long held;
    private volatile boolean ended;
    private boolean hasChanged;
    private Status listed = Status.NOTHING;

    private record Acquired(long bytes, int views) {}

    /** What keeps a task from going on. */
    enum Wait { NONE, BLOCKING, ASYNC }

    /**
     * How a task appears among {@link Holders}.
     *
     * @param accounts those that it holds memory of
     * @param kind how it waits
     * @param awaited the account in whose queue it waits; work that backs off waits for none in particular
     * @param isRepeatable whether a rollback would free that memory
     */
    record Status(Set<Account> accounts, Wait kind, @Nullable Account awaited, boolean isRepeatable) {
        static final Status NOTHING = new Status(Set.of(), Wait.NONE, null, false);

        /** Not {@code equals}: on JDK 17, that of a record keeps its class loader from being collected. */
        boolean isSameAs(Status other) {
            return kind == other.kind && awaited == other.awaited && isRepeatable == other.isRepeatable
                    && accounts.equals(other.accounts);
        }
    }

    Task(Account account, @Nullable RunState run, boolean isOnStack, boolean mayTakeUnseen) {
        this.account = account;
        this.run = run;
        this.isOnStack = isOnStack;
        this.mayTakeUnseen = mayTakeUnseen;
        this.age = run != null && run.age != 0 ? run.age : isOnStack && outer != null ? outer.age : number;
        if (run != null) {
            run.age = age;
        }
        if (isOnStack) {
            STACK.set(this);
        }
        account.addTasks(1);
        noteChange();
    }

    static long lastNumber() {
        return lastNumber;
    }

    static @Nullable Task innermostOnStack() {
        Task task = STACK.get();
        while (task != null && task.ended) {
            task = task.outer;
        }
        return task;
    }

    /** The tasks that cannot go on while this one cannot, itself first, and then those on a thread's stack. */
    static List<Task> blockedWith(@Nullable Task task, @Nullable Task stack) {
        Set<Task> all = new LinkedHashSet<>();
        for (Task start : new @Nullable Task[] {task, stack}) {
            for (Task at = start; at != null; at = at.isOnStack ? at.outer : null) {
                if (!at.ended) {
                    all.add(at);
                }
            }
        }
        return List.copyOf(all);
    }

    /** The bytes that some tasks are known to hold of an account. */
    static long heldBy(List<Task> tasks, Account account) {
        Set<Long> counted = new HashSet<>();
        return tasks.stream().mapToLong(task -> task.heldIn(account, (owner, block) -> counted.add(block))).sum();
    }

    /** The bytes that it holds of an account. An acquired block counts if its account and address pass the test. */
    long heldIn(Account in, BiPredicate<Account, Long> counts) {
        long bytes = account.isWithin(in) ? held : 0;
        for (Map.Entry<Account, Map<Long, Acquired>> owner : acquired.entrySet()) {
            if (owner.getKey().isWithin(in)) {
                for (Map.Entry<Long, Acquired> block : owner.getValue().entrySet()) {
                    bytes += counts.test(owner.getKey(), block.getKey()) ? block.getValue().bytes() : 0;
                }
            }
        }
        return bytes;
    }

    /** Likewise, but {@link Long#MAX_VALUE} if it also has an unknown amount there. */
    long mostHeldIn(Account in, BiPredicate<Account, Long> counts) {
        return tookFromPool && in.isRoot() ? Long.MAX_VALUE : heldIn(in, counts);
    }

    boolean hasAcquired(Account owner, long block) {
        return acquired.getOrDefault(owner, Map.of()).containsKey(block);
    }

    boolean hasEnded() {
        return ended;
    }

    /** Whether it is a scope that its thread's own requests no longer belong to. Any thread may bring that about. */
    boolean hasLeftThread() {
        return !isOnStack && (ended || account.nearestOpen() != account);
    }

    boolean isInRolledBackWork() {
        return outer != null && blockedWith(null, outer).stream().anyMatch(work -> work.rolledBack);
    }

    boolean maySplit() {
        return run != null && run.maySplit && !ended;
    }

    boolean holdsAnything() {
        return held > 0 || tookFromPool || !acquired.isEmpty();
    }

    /** Whether it has taken room in an account. Acquiring a buffer that another had acquired already takes none. */
    boolean hasTakenFrom(Account in) {
        return held > 0 && account.isWithin(in) || tookFromPool && account.root == in
                || hasAcquiredFirst && acquired.keySet().stream().anyMatch(owner -> owner.isWithin(in));
    }

    /** It answers as of the last {@link #listChanged}. */
    boolean holds(Account other) {
        return listed.accounts().contains(other);
    }

    /** Whether an older task's request heads a queue in which it holds memory, and whose account passes the test. */
    boolean holdsUpOlder(Predicate<Account> counts) {
        return listed.accounts().stream()
                .anyMatch(at -> !at.queue.isEmpty() && at.queue.head().task.age < age && counts.test(at));
    }

    void addHeld(long bytes) {
        held += bytes;
        noteChange();
    }

    /** Counts a view of a spillable buffer in (1) or out (-1). */
    void countAcquired(long block, Account owner, long bytes, int change) {
        Map<Long, Acquired> blocks = acquired.computeIfAbsent(owner, unused -> new HashMap<>());
        blocks.merge(block, new Acquired(bytes, change), (before, unused) ->
                before.views() + change == 0 ? null : new Acquired(bytes, before.views() + change));
        if (blocks.isEmpty()) {
            acquired.remove(owner);
            hasAcquiredFirst &= !acquired.isEmpty();
        }
        noteChange();
    }

    Set<Request<?>> blockers() {
        return blockers;
    }

    void noteChange() {
        if (!hasChanged && !ended) {
            hasChanged = true;
            account.root.holders.changed.add(this);
        }
    }

    /** Brings the holders of all the accounts of a pool up to date. */
    static void listChanged(Account root) {
        for (Iterator<Task> tasks = root.holders.changed.iterator(); tasks.hasNext();) {
            Task task = tasks.next();
            tasks.remove();
            task.hasChanged = false;
            task.listAs(task.status());
        }
    }

    private Status status() {
        Set<Account> accounts = new HashSet<>(held > 0 ? account.withAncestors() : List.of());
        acquired.keySet().forEach(owner -> accounts.addAll(owner.withAncestors()));
        if (tookFromPool || mayTakeUnseen && blockers.isEmpty()) {
            accounts.add(account.root);
        }
        if (blockers.isEmpty()) {
            return new Status(accounts, Wait.NONE, null, false);
        }
        Request<?> request = blockers.iterator().next();
        // A scope that work has opened, and is using, goes with a rollback of that work.
        boolean isRepeatable = run != null || outer != null && outer.run != null && request.blocked.contains(outer);
        return new Status(accounts, request.isBlocking() ? Wait.BLOCKING : Wait.ASYNC,
                request.bytes == 0 ? null : request.awaited(), isRepeatable);
    }

    private void listAs(Status status) {
        if (status.isSameAs(listed)) {
            return;
        }
        // The charge for its own try comes and goes. That is no news to the queue in which it goes on waiting.
        Account stillAwaited = status.awaited() == listed.awaited() ? status.awaited() : null;
        for (Account before : listed.accounts()) {
            before.holders.remove(this, listed);
            Arbiter.holdersChanged(before, before != stillAwaited);
        }
        listed = status;
        for (Account now : status.accounts()) {
            now.holders.add(this, status);
            Arbiter.holdersChanged(now, now != stillAwaited);
        }
    }

    void end() {
        ended = true;
        account.root.holders.changed.remove(this);
        listAs(Status.NOTHING);
        account.addTasks(-1);
        if (isOnStack) {
            STACK.set(innermostOnStack());
        }
    }

    String describe(Account in) {
        return ByteSize.format(heldBy(List.of(this), in)) + (tookFromPool ? " and more" : "") + " in a "
                + (blockers.isEmpty() ? "running" : "waiting") + " task of " + account.fullName()
                + " from thread \"" + threadName + '"';
    }
}
