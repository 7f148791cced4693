package io.lazyfree.tasks;

import io.lazyfree.BufferScope;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.internal.BudgetParts;
import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.PoolParts;
import io.lazyfree.internal.tasks.Account;
import io.lazyfree.internal.tasks.PoolTasks;
import io.lazyfree.internal.tasks.Run;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * A named limit on part of a pool, whose tasks wait for memory instead of failing. It is thread-safe.
 *
 * <pre>{@code
 * try (Budget tenant = Budget.of(pool, "tenant", 8L << 30)) {
 *     List<Result> parts = tenant.run(batch, Batch::halves, (scope, part) -> process(scope, part));
 * }
 * }</pre>
 *
 * <p>A buffer from one of the budget's scopes counts against the budget and its parents, until the block is freed and
 * no graph holds it. A limit reserves no memory, so the limits of a pool's budgets may add up to more than the pool
 * has.
 *
 * <h2>Tasks</h2>
 *
 * <p>Each call of {@code run} and each {@link #scope} is a <em>task</em>. The requests of a task's scope wait for room.
 * So do those that the task's thread makes directly from the pool, from native code or through
 * {@link Spillable#acquire}. Such a request belongs to the newest open task that its thread began. If that task is a
 * scope, and it or its budget is closed meanwhile, the request goes on in the thread's next task, or else outside
 * tasks. A block that is taken directly from the pool counts against no budget.
 *
 * <p>An interrupt ends a wait with a {@link CancellationException}, and the thread stays interrupted.
 *
 * <h2>When there is no room</h2>
 *
 * <p>The requests that lack room under one limit form a queue. The queue is <em>stalled</em> for as long as the room
 * for its oldest request reaches no new high. A <em>holder</em> is a task that has memory under that limit. These steps
 * are taken in turn:
 * <ol>
 *   <li><b>Spill.</b> Spill stores and spill handlers are asked. For a full budget, a store spills only buffers that
 *       count against it, and a handler that frees something else is skipped until the next attempt.
 *   <li><b>Wait.</b> The oldest task is served first. Newer tasks that have taken nothing under that limit queue behind
 *       it, but may pass after a stall of 1 s. Acquiring a buffer that is acquired already takes nothing. A request
 *       that an open {@link io.lazyfree.CaptureScope} holds up waits for the capture to end.
 *   <li><b>Roll back.</b> When every holder is waiting, even in another pool, the work of the youngest calls of
 *       {@code run} is rolled back. After a stall of 2 s, all waiting work is. A task keeps its age when it runs again.
 *   <li><b>Split.</b> An input is split if rollbacks cannot make room, or after a stall of 2 s if half the request
 *       would fit.
 *   <li><b>Fail.</b> The request throws {@link GpuOutOfMemoryException} if waiting cannot help, or when its
 *       {@linkplain #setMaxWait time is up}.
 * </ol>
 *
 * <p>If the pool has an {@linkplain io.lazyfree.GpuPoolBuilder#overflow overflow}, a request takes host memory instead
 * of being split or failed, unless a budget is what lacks room. A stall of 10 s is logged as a warning that names the
 * holders.
 */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class Budget extends Facade<BudgetParts> implements AutoCloseable {
    private final PoolParts pool;
    private final PoolTasks tasks;
    private final Account account;

    private Budget(BudgetParts parts) {
        super(parts);
        this.pool = parts.pool();
        this.tasks = parts.tasks();
        this.account = parts.account();
    }

    private static Budget inside(PoolParts pool, PoolTasks tasks, Account parent, String name, long bytes) {
        Objects.requireNonNull(name, "name");
        Account account = tasks.newAccount(parent, name, notNegative(bytes, "the limit"));
        return new Budget(new BudgetParts(pool, tasks, account));
    }

    /**
     * Creates a budget.
     *
     * @param pool the pool that provides the memory
     * @param name the budget's name in reports
     * @param bytes the limit, or {@link Long#MAX_VALUE} to have only the pool's
     * @return a budget, which the caller closes
     */
    public static Budget of(GpuPool pool, String name, long bytes) {
        PoolParts parts = Facades.unwrap(Objects.requireNonNull(pool, "pool"));
        PoolTasks tasks = PoolTasks.of(parts.buffers());
        return inside(parts, tasks, tasks.root(), name, bytes);
    }

    /**
     * Creates a budget inside this one. The limits of the children may add up to more than this budget's.
     *
     * @param name the child's name in reports
     * @param bytes the limit
     * @return a budget, which is closed with this one at the latest
     */
    public Budget child(String name, long bytes) {
        return inside(pool, tasks, account, name, bytes);
    }

    /**
     * Runs work as a task on the calling thread, with a scope that is closed afterwards.
     *
     * <p><b>The work may run more than once.</b> To make room for other tasks it can be <em>rolled back</em>: its
     * request throws, its scope is closed, and it runs again later. Catching that exception does not prevent this, and
     * whatever the work then returns or throws is dropped. So the work must not consume its input, and must have no
     * lasting effect before its last allocation. The same goes for the function that splits.
     *
     * <p>If only a smaller input can help, the request throws {@link GpuOutOfMemoryException}. If the work lets that
     * exception escape, directly or as a cause, the input is split and each part is run in turn. The exception counts
     * among the pool's {@linkplain io.lazyfree.PoolStats#failures failures} only if no split or rollback follows. An
     * input cannot be split if the function returns fewer than two parts or the input itself, or after 1,000 levels of
     * splitting.
     *
     * <p>Buffers that the work {@linkplain BufferScope#keep keeps} belong to the caller once this call returns, even if
     * the caller is other work. They are closed if their part is rolled back or split, or if the call throws. The work
     * itself must close anything else that it takes, such as a block from the pool or a view of a {@link Spillable}.
     *
     * <p>Calls may be nested. While the inner work waits, the outer counts as waiting too, and is rolled back if the
     * inner one frees too little. That also applies to another job that a {@code ForkJoinPool} runs on this thread
     * while the work joins. If the outer work is rolled back, that job ends with the rollback's exception.
     *
     * @param <T> the type of the input
     * @param <R> the type of one part's result
     * @param input what to work on
     * @param split returns two or more smaller inputs, or fewer if the input cannot be split
     * @param work allocates from the scope, and computes a part's result
     * @return a result for each part, in the order of the parts
     * @throws GpuOutOfMemoryException if a part that cannot be split does not fit, or the wait has timed out
     * @throws CancellationException if the thread is interrupted while it waits
     * @throws IllegalStateException if the budget or its pool is closed
     */
    public <T extends @Nullable Object, R extends @Nullable Object> List<R> run(
            T input, Function<T, List<T>> split, BiFunction<BufferScope, T, R> work) {
        Objects.requireNonNull(split, "split");
        Objects.requireNonNull(work, "work");
        return new Run<T, R>(tasks, account, split, (scope, part) -> work.apply((BufferScope) pool.wrap(scope), part))
                .on(input);
    }

    /**
     * Like {@link #run(Object, Function, BiFunction)}, for work that can be rolled back but not split.
     *
     * @param <R> the result
     * @param work allocates from the scope, and computes
     * @return what the work returned
     */
    public <R extends @Nullable Object> R run(Function<BufferScope, R> work) {
        Objects.requireNonNull(work, "work");
        return new Run<Budget, R>(tasks, account, null, (scope, unused) -> work.apply((BufferScope) pool.wrap(scope)))
                .on(this).get(0);
    }

    /**
     * Begins a task that lasts until the scope is closed. Use this for work that cannot be run again, or that has no
     * thread of its own. Each scope is a separate task, whichever thread opens it.
     *
     * <p>The scope's requests wait like those of {@code run}, but the task is never rolled back. When every holder is
     * such a task and is waiting, the youngest get a {@link GpuOutOfMemoryException}, as many as it takes to make room
     * for the oldest. A holder that waits in {@link BufferScope#bufferAsync} may still free something, so it fails only
     * after a stall of 1 s.
     *
     * <p>A holder that is not waiting for memory is assumed to be at work. So a thread that holds memory in one scope,
     * and waits for that memory in another, fails only when its time is up. For long-lived data,
     * {@linkplain BufferScope#keep keep} the buffer and close the scope.
     *
     * @return a scope on the default stream, which any thread may use and the caller closes
     */
    public BufferScope scope() {
        return (BufferScope) Facades.unwrap(this).openScope(false);
    }

    /**
     * {@return the bytes that count against this budget now, including those of its children} Each block counts with
     * its size rounded up to 256 bytes.
     */
    public long usedBytes() {
        return tasks.used(account);
    }

    /** {@return the counters now} */
    public BudgetStats stats() {
        return new BudgetStats(tasks.counters(account));
    }

    /** {@return the limit in bytes} */
    public long limit() {
        return account.limit();
    }

    /**
     * Changes the limit, also for the requests that are waiting. Lowering it below the bytes in use frees nothing.
     *
     * @param bytes the new limit
     */
    public void setLimit(long bytes) {
        tasks.setLimit(account, notNegative(bytes, "the limit"));
    }

    /**
     * Limits how long later requests wait, in this budget and its children. When the time is up, the request throws
     * {@link GpuOutOfMemoryException}, and its input is not split. By default a request fails after a stall of 5
     * minutes, or of 30 seconds if only memory outside tasks is in its way. The oldest work also fails once its
     * rollbacks have cost it 5 minutes of waiting, with no more room than before.
     *
     * @param timeout the longest total wait of one call of {@code run}, or of one request of a {@link #scope}
     */
    public void setMaxWait(Duration timeout) {
        Objects.requireNonNull(timeout, "timeout");
        account.setMaxWait(notNegative(TimeUnit.NANOSECONDS.convert(timeout), "the time to wait"));
    }

    /**
     * Rolls work back at its next requests, to test that it can be run again.
     *
     * @param times how many requests to roll back, among those made in {@code run} of this budget and its children
     */
    public void injectRetries(int times) {
        tasks.injectRetries(account, (int) notNegative(times, "the number of retries"));
    }

    /**
     * Fails the next requests as if they were too large ever to fit, to test a function that splits. Any injected
     * retries come first.
     *
     * @param times how many requests to fail, among those made in {@code run} of this budget and its children
     */
    public void injectSplits(int times) {
        tasks.injectSplits(account, (int) notNegative(times, "the number of splits"));
    }

    /**
     * Closes this budget and its children. Their waiting and later requests throw {@link IllegalStateException}. Their
     * buffers stay valid, and count until they are freed. Calling {@code close()} again does nothing.
     */
    @Override
    public void close() {
        tasks.close(account);
    }

    @Override
    public String toString() {
        return "Budget[" + account + "]";
    }

    private static long notNegative(long value, String what) {
        if (value < 0) {
            throw new IllegalArgumentException(what + " must not be negative");
        }
        return value;
    }
}
