package io.lazyfree.tasks;

import io.lazyfree.GpuPool;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.internal.spilling.Contention;
import io.lazyfree.internal.spilling.Failure;
import io.lazyfree.internal.spilling.NoRoom;
import io.lazyfree.internal.spilling.Spilling;
import io.lazyfree.internal.spilling.Wanted;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The budgets and tasks of one pool, under one lock. The lock is never held while memory is allocated, spilled or
 * freed, nor while a user's code runs. It is no monitor, so that a virtual thread which waits gives up its carrier.
 */
final class Arbiter implements Contention {
    private static final Wanted ENTRY = new Wanted(0, 0, 0);

    private final GpuPool pool;
    private final Spilling spilling;
    private final Account root;
    private final Allocator allocator;
    private final Lock lock = new ReentrantLock();
    private final Lines lines;
    private final Map<Thread, Task> tasks = new ConcurrentHashMap<>();
    private long births;

    private Arbiter(GpuPool pool, Spilling spilling) {
        this.pool = pool;
        this.spilling = spilling;
        this.root = new Account(null, "", pool.limit());
        this.allocator = new Allocator(this, pool, spilling);
        this.lines = new Lines(lock, spilling, this::used);
    }

    static Arbiter of(GpuPool pool) {
        Spilling spilling = Bridge.get().spiller(pool);
        return (Arbiter) spilling.contention(() -> new Arbiter(pool, spilling));
    }

    Account root() {
        return root;
    }

    Allocator allocator() {
        return allocator;
    }

    long used(Account account) {
        return account.isRoot() ? pool.stats().liveBytes() : account.used();
    }

    void requireOpen(Account account) {
        if (pool.isClosed()) {
            throw new IllegalStateException("the pool is closed");
        }
        account.requireOpen();
    }

    void setPatience(Patience patience) {
        locked(() -> lines.setPatience(patience));
    }

    void setLimit(Account account, long bytes) {
        locked(() -> {
            requireOpen(account);
            boolean lowered = bytes < account.limit();
            account.setLimit(bytes);
            lines.roomMade(account, false);
            if (lowered) {
                // Some of them can never fit now.
                account.line.subjects().stream().filter(request -> !request.isEntry()).forEach(Request::wake);
            }
        });
    }

    void close(Account account) {
        locked(() -> {
            account.close();
            account.line.subjects().forEach(Request::wake);
            account.line.members().forEach(task -> task.requests().forEach(Request::wake));
        });
    }

    /** Keeps the calling thread's task, and so its age, between the attempts of a call of {@code run}. */
    Task beginRun() {
        return locked(() -> {
            Task task = currentTask();
            task.countRuns(1);
            tasks.put(task.thread, task);
            return task;
        });
    }

    void endRun(Task task) {
        locked(() -> {
            task.countRuns(-1);
            forgetIfOver(task);
        });
    }

    private Task currentTask() {
        Task task = tasks.get(Thread.currentThread());
        return task == null ? new Task(Thread.currentThread(), births++) : task;
    }

    private void forgetIfOver(Task task) {
        if (task.isOver()) {
            tasks.remove(task.thread);
        }
    }

    /** Opens an attempt of the calling thread's task, which the caller must {@link #end}. */
    Attempt open(Account account, @Nullable Effort effort) {
        return locked(() -> {
            requireOpen(account);
            Attempt attempt = new Attempt(currentTask(), account, effort);
            tasks.put(attempt.task.thread, attempt.task);
            return attempt;
        });
    }

    /** Waits until a repeatable attempt may begin, which in a spill handler is at once. */
    void enter(Attempt attempt, Effort effort) {
        if (!spilling.isInHandler()) {
            new Waiter(this, lock, lines, new Request(attempt, attempt.account, ENTRY)).enter(effort);
        }
    }

    void end(Attempt attempt) {
        locked(() -> {
            List<Account> affected = new ArrayList<>(attempt.task.accounts());
            boolean finished = !attempt.isVoid();
            if (attempt.end()) {
                for (Account at = attempt.account; finished && at != null; at = at.parent) {
                    at.line.countFinishedAttempt();
                }
                lines.roomMade(attempt.account, true);
            }
            attempt.task.requests().stream().filter(request -> request.attempt == attempt).forEach(Request::wake);
            forgetIfOver(attempt.task);
            if (lines.isAnyoneWaiting()) {
                lines.settle(affected);
            }
        });
    }

    /** The innermost attempt of the calling thread, if it is in a task. */
    @Nullable Attempt current() {
        Task task = tasks.get(Thread.currentThread());
        return task == null ? null : locked(task::newestAttempt);
    }

    /** Tries until {@code once} no longer throws {@link NoRoom}. Outside a task, and in a handler, it tries once. */
    <T> T obtain(@Nullable Attempt attempt, Account account, Wanted wanted, Supplier<T> once) {
        if (attempt == null || spilling.isInHandler()) {
            return obtainNow(attempt, wanted, once, !spilling.isInHandler());
        }
        return new Waiter(this, lock, lines, new Request(attempt, account, wanted)).obtain(null, once);
    }

    private <T> T obtainNow(@Nullable Attempt asker, Wanted wanted, Supplier<T> once, boolean mayCollect) {
        try {
            return once.get();
        } catch (NoRoom refusal) {
            if (mayCollect && refusal.neededBytes() > 0 && !refusal.isInjected() && collectLeaks()) {
                return obtainNow(asker, wanted, once, false);
            }
            throw fail(asker, explain(wanted, refusal, null, null, ""));
        }
    }

    boolean collectLeaks() {
        return spilling.collectLeaks();
    }

    /** Notes that an attempt has memory which is not in its scope. */
    void lend(Attempt attempt) {
        locked(attempt::borrow);
    }

    /** Counts bytes against an account, or throws {@link OverBudget}. */
    Charge charge(Account account, long bytes, @Nullable Attempt holder) {
        return locked(() -> {
            Account full = account.lacking(bytes);
            if (full != null) {
                // As from the pool, 0 says that no amount would help.
                throw new OverBudget(full, bytes > full.limit() ? 0 : full.used() - (full.limit() - bytes));
            }
            return new Charge(account, bytes, holder);
        });
    }

    void handOver(Charge charge, boolean toCaller) {
        locked(() -> charge.handOver(toCaller));
    }

    /** Takes a charge back, after its block was freed or because the pool gave none. */
    void refund(Charge charge, boolean freed) {
        locked(() -> {
            charge.refund();
            lines.roomMade(charge.account, freed);
        });
    }

    /** Tells those who wait that something of an account can be spilled now. */
    void hint(Account account) {
        if (lines.isAnyoneWaiting()) {
            locked(() -> lines.hint(account));
        }
    }

    /** A budget that is given stood in the way although it was not full, for the cause that is given or for a test. */
    Failure explain(Wanted wanted, NoRoom refusal, @Nullable Account budget, @Nullable String cause, String remark) {
        if (refusal instanceof OverBudget over) {
            return spilling.explain(
                    wanted, refusal, over.account.path(), "budget reached (" + over.account + ")", remark);
        }
        return spilling.explain(wanted, refusal, budget == null ? null : budget.path(), cause, remark);
    }

    /**
     * Returns the report to throw. The failure is recorded first, unless the report may lead to a split: of the calling
     * thread's work, or else of the work whose scope the thread was using.
     */
    RuntimeException fail(@Nullable Attempt asker, Failure failure) {
        Attempt own = current();
        Attempt holder = locked(() -> own != null && own.maySplit() ? own.repeatable()
                : asker != null && asker.maySplit() ? asker.repeatable() : null);
        if (holder == null) {
            failure.record();
        } else {
            holder.failures.add(failure);
        }
        return failure.report();
    }

    @Override
    public void deliver(Failure failure) {
        fail(null, failure);
    }

    @Override
    public boolean isInTask() {
        return current() != null;
    }

    @Override
    public long await(Wanted wanted, NoRoom refusal, Supplier<Long> retry) {
        Attempt attempt = current();
        if (attempt == null) {
            // Another thread has just closed this one's scope.
            throw fail(null, spilling.explain(wanted, refusal));
        }
        long address = new Waiter(this, lock, lines, new Request(attempt, root, wanted)).obtain(refusal, retry);
        lend(attempt);
        return address;
    }

    @Override
    public void freed() {
        if (pool.isClosed()) {
            locked(() -> root.line.subjects().forEach(Request::wake));
        } else {
            hint(root);
        }
    }

    @Override
    public String usage() {
        return locked(root::usage);
    }

    @Override
    public Map<String, Long> usedByBudget() {
        Map<String, Long> sums = new HashMap<>();
        locked(() -> root.descendantsInUse().forEach(budget -> sums.merge(budget.path(), budget.used(), Long::sum)));
        Map<String, Long> sorted = new LinkedHashMap<>();
        sums.entrySet().stream()
                .sorted(Map.Entry.<String, Long>comparingByValue().reversed().thenComparing(Map.Entry::getKey))
                .forEach(sum -> sorted.put(sum.getKey(), sum.getValue()));
        return Collections.unmodifiableMap(sorted);
    }

    private void locked(Runnable action) {
        lock.lock();
        try {
            action.run();
        } finally {
            lock.unlock();
        }
    }

    private <T extends @Nullable Object> T locked(Supplier<T> action) {
        lock.lock();
        try {
            return action.get();
        } finally {
            lock.unlock();
        }
    }
}
