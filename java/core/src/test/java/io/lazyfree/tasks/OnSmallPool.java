package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.tasks.Timeouts;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;

/** A pool of 64 MiB, in which nothing may be left. No test's outcome depends on a clock; the timeout ends a hang. */
@Timeout(value = 180, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class OnSmallPool {
    static final long MIB = 1 << 20;
    static final Duration NEVER = Duration.ofDays(1);
    static final Duration SOON = Duration.ofMillis(30);
    static final Timeouts NO_TIMEOUTS =
            new Timeouts(NEVER.toNanos(), NEVER.toNanos(), NEVER.toNanos(), NEVER.toNanos(), NEVER.toNanos());
    private static final Queue<Thread> WORKERS = new ConcurrentLinkedQueue<>();

    final GpuPool pool = GpuPool.builder().simulated(1L << 30).limit(64 * MIB).build();
    final Budget all = Budget.of(pool, "all", Long.MAX_VALUE);

    OnSmallPool() {
        setTimeouts(all, NO_TIMEOUTS);
    }

    /**
     * A test may end while other threads still hold a charge: a worker that is closing its task, or a thread of the
     * product that is in a try for a cancelled asynchronous request.
     */
    @AfterEach
    void nothingIsLeft() throws InterruptedException {
        try (pool) {
            for (Thread worker = WORKERS.poll(); worker != null; worker = WORKERS.poll()) {
                worker.join(30_000);
                assertThat(worker.isAlive()).as("a worker is still running").isFalse();
            }
            awaitUntil(() -> all.usedBytes() == 0);
            assertThat(pool.isClosed() ? 0 : pool.stats().liveBytes()).isZero();
            assertThat(all.stats().waiting()).isZero();
        }
    }

    /** Sets how long a stall lasts until newcomers pass, until work gives way, and until outside memory is given up. */
    final void setTimeouts(Duration pass, Duration giveWay, Duration outsideTasks) {
        setTimeouts(all, new Timeouts(
                pass.toNanos(), giveWay.toNanos(), NEVER.toNanos(), outsideTasks.toNanos(), NEVER.toNanos()));
    }

    static void setTimeouts(Budget inPool, Timeouts timeouts) {
        Facades.unwrap(inPool).account().setTimeouts(timeouts);
    }

    /** Runs work whose input turns out to be indivisible. */
    static <R> R whole(Budget budget, Function<BufferScope, R> work) {
        return budget.run("whole", input -> List.of(), (scope, input) -> work.apply(scope)).get(0);
    }

    static Worker<Long> ask(Budget budget, long bytes) {
        return new Worker<>(() -> whole(budget, scope -> scope.buffer(bytes).size()));
    }

    static List<Integer> halves(int number) {
        return number < 2 ? List.of() : List.of(number / 2, number - number / 2);
    }

    static void await(CountDownLatch latch) {
        try {
            latch.await();
        } catch (InterruptedException e) {
            throw new AssertionError(e);
        }
    }

    /** Lets the first caller wait for the second. Later calls, such as a repeat's, pass. */
    static void meet(CountDownLatch two) {
        two.countDown();
        await(two);
    }

    static DeviceBuffer marked(DeviceBuffer buffer, int mark) {
        buffer.fill((byte) mark);
        buffer.copyFrom(new int[] {mark}, 0, 1, buffer.size() - Integer.BYTES);
        return buffer;
    }

    static int markOf(DeviceBuffer buffer) {
        int[] mark = new int[1];
        byte[] first = new byte[1];
        buffer.copyTo(mark, 0, 1, buffer.size() - Integer.BYTES);
        buffer.copyTo(first);
        assertThat(first[0]).isEqualTo((byte) mark[0]);
        return mark[0];
    }

    /** A task that takes some memory, and has it by the time this returns. */
    static Holder hold(Budget budget, long bytes) {
        return hold(budget, scope -> scope.buffer(bytes));
    }

    static Holder hold(Budget budget, Function<BufferScope, DeviceBuffer> take) {
        CountDownLatch holding = new CountDownLatch(1);
        CountDownLatch release = new CountDownLatch(1);
        Worker<Long> worker = new Worker<>(() -> whole(budget, scope -> {
            try (DeviceBuffer held = take.apply(scope)) {
                holding.countDown();
                await(release);
                return held.size();
            }
        }));
        await(holding);
        return new Holder(worker, release);
    }

    record Holder(Worker<Long> worker, CountDownLatch release) {
        void finish() {
            release.countDown();
            worker.result();
        }
    }

    /** A thread that starts at once. */
    static final class Worker<T> {
        final Thread thread;
        private final FutureTask<T> future;

        Worker(Callable<T> work) {
            future = new FutureTask<>(work);
            thread = new Thread(future);
            thread.setDaemon(true);
            thread.start();
            WORKERS.add(thread);
        }

        /** Returns when it sleeps in a queue. */
        Worker<T> waiting() {
            while (!(LockSupport.getBlocker(thread) instanceof ForkJoinPool.ManagedBlocker)) {
                if (future.isDone()) {
                    throw new AssertionError("it did not wait, but gave " + result());
                }
                Thread.yield();
            }
            return this;
        }

        T result() {
            try {
                return future.get();
            } catch (InterruptedException | ExecutionException e) {
                throw e.getCause() instanceof RuntimeException cause ? cause : new IllegalStateException(e);
            }
        }
    }
}
