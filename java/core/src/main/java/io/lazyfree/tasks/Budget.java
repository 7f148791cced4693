package io.lazyfree.tasks;

import io.lazyfree.BufferScope;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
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
 * freed. A limit reserves nothing: all the budgets of a pool compete for the pool's own.
 *
 * <p>A task's request that finds no room spills, and then waits for other tasks. So does one that its thread makes
 * straight from the pool or through {@link Spillable#acquire}. Memory goes to the oldest task first. An interrupt ends
 * a wait with a {@link CancellationException}, and the thread stays interrupted.
 */
public final class Budget implements AutoCloseable {
    private final Arbiter arbiter;
    private final Account account;

    private Budget(Arbiter arbiter, Account parent, String name, long bytes) {
        this.arbiter = arbiter;
        this.account = new Account(parent, Objects.requireNonNull(name, "name"), notNegative(bytes, "the limit"));
        arbiter.requireOpen(parent);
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
        Arbiter arbiter = Arbiter.of(Objects.requireNonNull(pool, "pool"));
        return new Budget(arbiter, arbiter.root(), name, bytes);
    }

    /**
     * Creates a budget inside this one. Its limit, and those of its siblings, may add up to more than this one's.
     *
     * @param name what reports call it
     * @param bytes the limit
     * @return a budget, which closes with this one at the latest
     */
    public Budget child(String name, long bytes) {
        return new Budget(arbiter, account, name, bytes);
    }

    /**
     * Runs work as a task, on the calling thread, with a scope that is closed afterwards.
     *
     * <p>When every task that could free memory is waiting, the youngest is <em>rolled back</em>: its request throws,
     * and the work runs again later, whatever it then returned or threw. So the work must not consume its input, and
     * must have no lasting effect before its last allocation.
     *
     * <p>A request that cannot fit even alone throws {@link GpuOutOfMemoryException}. If that leaves the work, as it
     * is or as a cause, the input is split, and each part is run in turn. It counts among the pool's
     * {@linkplain io.lazyfree.PoolStats#failures failures} only if no split or repeat follows.
     *
     * <p>Buffers that the work {@linkplain BufferScope#keep keeps} become the caller's when this call returns. They are
     * closed if their attempt is given up, or if the call throws. A call made inside a task is part of that task.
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
    @SuppressWarnings("exports") // Callers do not need JSpecify.
    public <T extends @Nullable Object, R extends @Nullable Object> List<R> run(
            T input, Function<T, List<T>> split, BiFunction<BufferScope, T, R> work) {
        Objects.requireNonNull(split, "split");
        Objects.requireNonNull(work, "work");
        return new Run<>(arbiter, account, split, work).on(input);
    }

    /**
     * Makes the calling thread a task until the scope is closed, for work that cannot be run again.
     *
     * <p>Its requests wait like those of {@link #run}, but it is never rolled back. When every task is waiting and none
     * can give way, the youngest that holds memory gets a {@link GpuOutOfMemoryException}.
     *
     * <p>All the scopes that one thread opens are one task, whichever threads use them, and a task does not wait for
     * its own memory. Jobs that should wait for each other must each open a scope on their own thread.
     *
     * @return a scope on the default stream, which any thread may use and the caller closes
     */
    public BufferScope scope() {
        return arbiter.allocator().scopeFor(arbiter.open(account, null));
    }

    /** {@return the bytes that count against this budget now, its children's included} */
    public long usedBytes() {
        return account.used();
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
        arbiter.setLimit(account, notNegative(bytes, "the limit"));
    }

    /**
     * Bounds the waiting of later requests, in this budget and its children. There is no bound at first. After it, the
     * request throws {@link GpuOutOfMemoryException}, and nothing is split.
     *
     * @param timeout the most that one call of {@link #run} waits in all, or one request of a {@link #scope}
     */
    public void setMaxWait(Duration timeout) {
        Objects.requireNonNull(timeout, "timeout");
        account.setMaxWait(notNegative(TimeUnit.NANOSECONDS.convert(timeout), "the time to wait"));
    }

    /**
     * Rolls work back at its next requests, to test that it can be run again.
     *
     * @param times how many requests, of those made in {@link #run} here and in the children
     */
    public void injectRetries(int times) {
        account.retries.set((int) notNegative(times, "the number of retries"));
    }

    /**
     * Fails the next requests as if they could not fit alone, to test a way of splitting.
     *
     * @param times how many requests, of those made in {@link #run} here and in the children, after any retries
     */
    public void injectSplits(int times) {
        account.splits.set((int) notNegative(times, "the number of splits"));
    }

    /**
     * Closes this budget and its children. Their waiting and later requests throw {@link IllegalStateException}. Their
     * buffers stay valid, and count until they are freed. It is harmless the second time.
     */
    @Override
    public void close() {
        arbiter.close(account);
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
