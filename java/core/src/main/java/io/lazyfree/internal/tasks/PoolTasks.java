package io.lazyfree.internal.tasks;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Failure;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.buffers.TaskHooks;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.jni.BlockRequest;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The budgets and tasks of one pool, as the pool, its stores and the public types use them. It is thread-safe. */
public final class PoolTasks implements TaskHooks {
    private final BufferPool pool;
    private final Account root;
    private final GraphCharges graphs;
    /** The newest open task that each thread has begun, by its id. It holds what the thread takes from the pool. */
    private final Map<Long, Task> newest = new ConcurrentHashMap<>();
    /** Whether any task has taken a block straight from the pool. The arbiter's lock guards it. */
    private boolean hasDirectUse;
    /** Only the timer uses it. */
    private long seenFrees;

    private PoolTasks(BufferPool pool) {
        this.pool = pool;
        this.root = new Account(null, "", pool.open().capacity());
        this.graphs = new GraphCharges(pool.core());
    }

    /** The pool's one instance, which the first call makes. */
    public static PoolTasks of(BufferPool pool) {
        return (PoolTasks) pool.tasks(() -> new PoolTasks(pool));
    }

    /** Null if the pool has had no budget and no store. */
    public static @Nullable PoolTasks ifAny(BufferPool pool) {
        return (PoolTasks) pool.tasksIfAny();
    }

    public Account root() {
        return root;
    }

    BufferPool pool() {
        return pool;
    }

    GraphCharges graphs() {
        return graphs;
    }

    public void requireOpen(Account account) {
        pool.open();
        account.requireOpen();
    }

    public Account newAccount(Account parent, String name, long limit) {
        requireOpen(parent);
        return new Account(parent, name, limit);
    }

    public void setLimit(Account account, long bytes) {
        synchronized (Arbiter.LOCK) {
            requireOpen(account);
            boolean lowered = bytes < account.limit();
            account.setLimit(bytes);
            Arbiter.limitChanged(account, lowered);
        }
    }

    public void injectRetries(Account account, int times) {
        synchronized (Arbiter.LOCK) {
            account.injectedRetries = times;
        }
    }

    public void injectSplits(Account account, int times) {
        synchronized (Arbiter.LOCK) {
            account.injectedSplits = times;
        }
    }

    public void close(Account account) {
        synchronized (Arbiter.LOCK) {
            account.close();
            Arbiter.closed(account);
        }
    }

    /** Has the requests throw that hold up a task of this account, whichever budgets they were made in. */
    public void cancelWaits(Account account, RuntimeException reason) {
        synchronized (Arbiter.LOCK) {
            root.counters.waiting.stream()
                    .filter(request -> request.blocked.stream().anyMatch(task -> task.account.isWithin(account)))
                    .toList().forEach(request -> Arbiter.cancel(request, reason));
        }
    }

    /**
     * Begins a task that lasts until its scope is closed.
     *
     * @param isOnStack whether only the calling thread goes on with it, so that it waits whenever that does
     */
    public Scope openScope(Account account, boolean isOnStack) {
        return new Scope(StreamRef.DEFAULT, new TaskSource(this, open(account, null, isOnStack), null));
    }

    /** Begins a task on the calling thread, which the caller must {@link #end}. */
    Task open(Account account, @Nullable RunState run, boolean isOnStack) {
        synchronized (Arbiter.LOCK) {
            requireOpen(account);
            Task task = new Task(account, run, isOnStack, pool.isLent());
            Task older = newest.put(task.thread, task);
            if (older != null) {
                older.newerOnThread = task;
                task.olderOnThread = older;
            }
            pool.listeners().watchThread(task.thread, 1);
            return task;
        }
    }

    /** Waits until work may begin. No queue holds back what it takes straight from the pool, so it may queue now. */
    void enter(Task task) {
        synchronized (Arbiter.LOCK) {
            RunState run = Objects.requireNonNull(task.run);
            boolean queues = (hasDirectUse || pool.isLent()) && !run.isSplitting && !root.queue.isEmpty();
            if (run.backoff == null && !queues) {
                return;
            }
        }
        obtain(task, root, Request.ENTRY, null, () -> task);
    }

    void end(Task task) {
        synchronized (Arbiter.LOCK) {
            unlink(task);
            if (!task.tookFromPool) {
                pool.listeners().watchThread(task.thread, -1);
            }
            Arbiter.ended(task);
        }
    }

    /** Takes a task out of those of its thread, if it is still among them. */
    private void unlink(Task task) {
        Task older = task.olderOnThread;
        Task newer = task.newerOnThread;
        if (older != null) {
            older.newerOnThread = newer;
        }
        if (newer != null) {
            newer.olderOnThread = older;
        } else {
            newest.compute(task.thread, (thread, last) -> last == task ? older : last);
        }
        task.olderOnThread = null;
        task.newerOnThread = null;
    }

    private @Nullable Task current() {
        while (true) {
            Task task = newest.get(Thread.currentThread().getId());
            if (task == null || !task.hasLeftThread()) {
                return task;
            }
            synchronized (Arbiter.LOCK) {
                unlink(task);
            }
        }
    }

    /** Makes a request that names no scope. If its task leaves the thread meanwhile, it goes on as the next one out. */
    private <T> T asCurrent(Function<@Nullable Task, T> request) {
        while (true) {
            Task task = current();
            try {
                return request.apply(task);
            } catch (IllegalStateException e) {
                if (task == null || !task.hasLeftThread() || e instanceof CancellationException) {
                    throw e;
                }
            }
        }
    }

    /** Makes the buffer that a charge was taken for, or takes the charge back. */
    View allocate(Charge charge, long bytes, StreamRef stream, Tag tag) {
        View buffer;
        try {
            buffer = pool.bufferOnce(bytes, stream, tag, charge);
        } catch (Throwable e) {
            synchronized (Arbiter.LOCK) {
                charge.endTry();
                charge.refund();
                Arbiter.roomMade(charge.account);
            }
            throw e;
        }
        charge.endTry();
        graphs.reused(buffer.blockAddress(), charge.bytes);
        return buffer;
    }

    /** Tries until {@code once} no longer throws {@link NoRoom}. Outside a task, and in a handler, it tries once. */
    <T> T obtain(@Nullable Task task, Account account, BlockRequest wanted, @Nullable NoRoom earlier,
            Supplier<T> once) {
        return obtain(task, account, wanted, earlier, () -> false, once);
    }

    private <T> T obtain(@Nullable Task task, Account account, BlockRequest wanted, @Nullable NoRoom earlier,
            BooleanSupplier needsNoRoom, Supplier<T> once) {
        requireOpen(account);
        if (task != null && !pool.handlers().isInHandler()) {
            BlockingRequest<T> request = new BlockingRequest<>(this, task, account, wanted, once);
            request.needsNoRoom = needsNoRoom;
            return request.obtain(earlier);
        }
        NoRoom refusal = earlier;
        try {
            if (refusal == null) {
                return once.get();
            }
        } catch (NoRoom e) {
            refusal = e;
        }
        try {
            return pool.lastResort(refusal, once);
        } catch (NoRoom last) {
            Failure failure = explain(wanted, last, account, "");
            HeldFailures.deliver(failure, Task.blockedWith(task, Task.innermostOnStack()));
            throw failure.exception();
        }
    }

    /** Without a refusal, the request never came to try, and the budget that it was made in stands as the cause. */
    Failure explain(BlockRequest wanted, @Nullable NoRoom refusal, Account madeIn, String remark) {
        if (refusal == null) {
            NoRoom unknown = new NoRoom(wanted.bytes(), false);
            return pool.explain(wanted, unknown, madeIn.path(), "older tasks come first", remark);
        }
        return refusal instanceof OverBudget over
                ? pool.explain(wanted, over, over.account.path(), "budget reached (" + over.account + ")", remark)
                : pool.explain(wanted, refusal, null, null, remark);
    }

    /**
     * Brings a spillable buffer to the device, as a request of the calling thread's task, which then holds it.
     *
     * @param owner the account that the buffer came from
     * @param isAcquired tells, with no lock, whether someone keeps the buffer on the device already
     * @param once makes one try, and is given what makes room for the buffer if it is away
     */
    public View acquire(Account owner, long bytes, StreamRef stream, Tag tag, BooleanSupplier isAcquired,
            Function<Supplier<View>, View> once) {
        return asCurrent(current -> {
            Task task = bytes == 0 ? null : current;
            Account account = owner.nearestOpen();
            Tries room = new Tries(this, account, task, bytes, stream, tag);
            return obtain(task, account, room.wanted(), null, isAcquired,
                    () -> heldBy(task, !isAcquired.getAsBoolean(), once.apply(room)));
        });
    }

    /** It must come before the request ends, or the next one would find that no task holds the buffer. */
    private View heldBy(@Nullable Task task, boolean isFirst, View acquired) {
        if (task != null) {
            Account payer = accountOf(acquired);
            long block = acquired.blockAddress();
            long size = acquired.blockSize();
            synchronized (Arbiter.LOCK) {
                task.hasAcquiredFirst |= isFirst;
                countAcquired(task, block, payer, size, 1);
                // Until now, it held the room to which the buffer was brought back.
                handOver(acquired);
            }
            acquired.onClose(() -> countAcquired(task, block, payer, size, -1));
        }
        return acquired;
    }

    private static void countAcquired(Task task, long block, Account payer, long size, int change) {
        synchronized (Arbiter.LOCK) {
            task.countAcquired(block, payer, Account.occupied(size), change);
            Arbiter.roomMade(payer);
        }
    }

    /** The account that a buffer's block counts against. */
    public Account accountOf(View buffer) {
        return buffer.payer() instanceof Charge charge ? charge.account : root;
    }

    /** Notes that a buffer's block has left its task. */
    public void handOver(View buffer) {
        if (buffer.payer() instanceof Charge charge) {
            synchronized (Arbiter.LOCK) {
                charge.handOver();
                Arbiter.roomMade(charge.account);
            }
        }
    }

    /** Tells those who wait that something of an account can be spilled now. */
    public void hint(Account account) {
        synchronized (Arbiter.LOCK) {
            Arbiter.hint(account);
        }
    }

    /** Whether tasks may make up for so many bytes of an account: by ending, by giving way, or by a split. */
    public boolean mayMakeUp(Account account, long bytes) {
        synchronized (Arbiter.LOCK) {
            Task.listChanged(root);
            return account.holders.mayHold(account, bytes, List.of()) || account.queue.anyMaySplit();
        }
    }

    public void countMoved(Account account, long spilledBytes, long restoredBytes) {
        synchronized (Arbiter.LOCK) {
            for (Account at : account.withAncestors()) {
                at.counters.spilledBytes += spilledBytes;
                at.counters.restoredBytes += restoredBytes;
            }
        }
    }

    public Counters.Reading counters(Account account) {
        synchronized (Arbiter.LOCK) {
            return account.counters.read(Arbiter.now());
        }
    }

    public long used(Account account) {
        graphs.refundReleased();
        synchronized (Arbiter.LOCK) {
            return account.used();
        }
    }

    /** The bytes of each budget that has any, by its path, largest first. */
    public Map<String, Long> usedByBudget() {
        graphs.refundReleased();
        Map<String, Long> sums = new HashMap<>();
        synchronized (Arbiter.LOCK) {
            root.descendantsInUse().forEach(budget -> sums.merge(budget.path(), budget.used(), Long::sum));
        }
        Map<String, Long> sorted = new LinkedHashMap<>();
        sums.entrySet().stream()
                .sorted(Map.Entry.<String, Long>comparingByValue().reversed().thenComparing(Map.Entry::getKey))
                .forEach(sum -> sorted.put(sum.getKey(), sum.getValue()));
        return Collections.unmodifiableMap(sorted);
    }

    /** Whether any block has been freed since the last call, even from C. */
    boolean hasSeenNewFrees() {
        long before = seenFrees;
        seenFrees = pool.core().stats().get("frees");
        return seenFrees != before;
    }

    @Override
    public boolean isInTask() {
        return current() != null;
    }

    @Override
    public long await(BlockRequest request, NoRoom refusal, Supplier<Long> retry, boolean forNativeCode) {
        // Only the first task may rely on the caller's refusal. By the time of the next, there may be room.
        AtomicReference<@Nullable NoRoom> fresh = new AtomicReference<>(refusal);
        return asCurrent(task -> awaitAs(task, request, fresh.getAndSet(null), retry, forNativeCode));
    }

    private long awaitAs(@Nullable Task task, BlockRequest request, @Nullable NoRoom refusal, Supplier<Long> retry,
            boolean forNativeCode) {
        if (forNativeCode) {
            took();
        }
        try {
            return obtain(task, root, request, refusal, () -> {
                long address = retry.get();
                took();
                return address;
            });
        } catch (GpuOutOfMemoryException report) {
            if (forNativeCode) {
                Task.blockedWith(task, Task.innermostOnStack()).forEach(each -> each.nativeReport = report);
            }
            throw report;
        }
    }

    @Override
    public void deliver(Failure failure) {
        HeldFailures.deliver(failure, Task.blockedWith(null, Task.innermostOnStack()));
    }

    @Override
    public void took() {
        Task task = current();
        if (task != null && !task.tookFromPool) {
            synchronized (Arbiter.LOCK) {
                if (!task.hasEnded()) {
                    hasDirectUse = true;
                    task.tookFromPool = true;
                    task.noteChange();
                    pool.listeners().watchThread(task.thread, -1);
                }
            }
        }
    }

    @Override
    public void freed() {
        if (!root.queue.isHinted) {
            hint(root);
        }
    }

    @Override
    public void captureEnded() {
        graphs.refundReleased();
        hint(root);
    }

    @Override
    public void poolClosed() {
        synchronized (Arbiter.LOCK) {
            Arbiter.closed(root);
        }
    }

    @Override
    public String usage() {
        synchronized (Arbiter.LOCK) {
            return root.usage();
        }
    }
}
