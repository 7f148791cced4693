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
 * <p>A buffer from one of the budget's scopes counts against it, and against the budgets around it, until its block is
 * freed and no graph holds it. A limit reserves nothing: all the budgets of a pool compete for the pool's own.
 *
 * <p>Each call of {@code run} and each {@link #scope} is a task. Its request that finds no room spills, and then waits
 * for other tasks. So does one that its thread makes straight from the pool, from native code or through
 * {@link Spillable#acquire}. Memory goes to the oldest task first. An interrupt ends a wait with a
 * {@link CancellationException}, and the thread stays interrupted.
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
     * @param pool where its memory comes from
     * @param name what reports call it
     * @param bytes the limit, or {@link Long#MAX_VALUE} to have only the pool's
     * @return a budget, which the caller closes
     */
    public static Budget of(GpuPool pool, String name, long bytes) {
        PoolParts parts = Facades.unwrap(Objects.requireNonNull(pool, "pool"));
        PoolTasks tasks = PoolTasks.of(parts.buffers());
        return inside(parts, tasks, tasks.root(), name, bytes);
    }

    /**
     * Creates a budget inside this one. Its limit, and those of its siblings, may add up to more than this one's.
     *
     * @param name what reports call it
     * @param bytes the limit
     * @return a budget, which closes with this one at the latest
     */
    public Budget child(String name, long bytes) {
        return inside(pool, tasks, account, name, bytes);
    }

    /**
     * Runs work as a task, on the calling thread, with a scope that is closed afterwards.
     *
     * <p>When every task that could free memory is waiting, or none has made room for two seconds, work is <em>rolled
     * back</em>: its request throws, and it runs again later, whatever it then returned or threw. So the work must not
     * consume its input, and must have no lasting effect before its last allocation. The same goes for the function
     * that splits.
     *
     * <p>A request that only a smaller input can help throws {@link GpuOutOfMemoryException}. If that leaves the work,
     * as it is or as a cause, the input is split, and each part is run in turn. It counts among the pool's
     * {@linkplain io.lazyfree.PoolStats#failures failures} only if no split or repeat follows.
     *
     * <p>Buffers that the work {@linkplain BufferScope#keep keeps} are the caller's once this call returns, even if the
     * caller is other work. They are closed if their part is rolled back or split, or if the call throws.
     *
     * @param <T> the input
     * @param <R> the result of one part
     * @param input what to work on
     * @param split gives two or more smaller inputs, or fewer if there are none
     * @param work allocates from the scope, and computes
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
     * Begins a task that lasts until the scope is closed, for work that cannot be run again or has no thread of its
     * own. Each scope is a task by itself, whichever thread opens it.
     *
     * <p>Its requests wait like those of {@code run}, but it is never rolled back. When every holder is waiting and
     * none can give way, the youngest get a {@link GpuOutOfMemoryException} if that makes room for the oldest.
     *
     * @return a scope on the default stream, which any thread may use and the caller closes
     */
    public BufferScope scope() {
        return (BufferScope) Facades.unwrap(this).openScope(false);
    }

    /**
     * {@return the bytes that count against this budget now, its children's included} A block counts as what it
     * occupies, which is its size rounded up to 256 bytes.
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
     * Changes the limit, for requests that are waiting too. Lowering it below what is in use takes nothing away.
     *
     * @param bytes the new limit
     */
    public void setLimit(long bytes) {
        tasks.setLimit(account, notNegative(bytes, "the limit"));
    }

    /**
     * Bounds the waiting of later requests, in this budget and its children. After it, the request throws
     * {@link GpuOutOfMemoryException}, and nothing is split. Without a bound, a request fails once it has come no
     * nearer to its room for 5 minutes, or for 30 seconds if only memory outside tasks is in its way.
     *
     * @param timeout the most that one call of {@code run} waits in all, or one request of a {@link #scope}
     */
    public void setMaxWait(Duration timeout) {
        Objects.requireNonNull(timeout, "timeout");
        account.setMaxWait(notNegative(TimeUnit.NANOSECONDS.convert(timeout), "the time to wait"));
    }

    /**
     * Rolls work back at its next requests, to test that it can be run again.
     *
     * @param times how many requests, of those made in {@code run} here and in the children
     */
    public void injectRetries(int times) {
        tasks.injectRetries(account, (int) notNegative(times, "the number of retries"));
    }

    /**
     * Fails the next requests as if they could not fit alone, to test a way of splitting.
     *
     * @param times how many requests, of those made in {@code run} here and in the children, after any retries
     */
    public void injectSplits(int times) {
        tasks.injectSplits(account, (int) notNegative(times, "the number of splits"));
    }

    /**
     * Closes this budget and its children. Their waiting and later requests throw {@link IllegalStateException}. Their
     * buffers stay valid, and count until they are freed. Calling it again does nothing.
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
