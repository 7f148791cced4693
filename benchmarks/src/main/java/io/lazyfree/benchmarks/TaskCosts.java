package io.lazyfree.benchmarks;

import com.sun.management.OperatingSystemMXBean;
import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.tasks.Budget;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * What tasks cost: a request that need not wait, the time from a free to the waiter that it makes room for, and the
 * processor time of many rollbacks.
 *
 * <p>Usage: {@code TaskCosts [gpu]}. Without the argument it uses the simulated device.
 */
public final class TaskCosts {
    private static final long MIB = 1 << 20;
    private static final long LIMIT = 64 * MIB;
    private static final int PAIRS = 20_000;
    private static final int ROUNDS = 200;
    private static final int HANDOVERS = 500;

    private TaskCosts() {}

    public static void main(String[] args) throws InterruptedException {
        GpuPoolBuilder builder = args.length > 0 ? GpuPool.builder() : GpuPool.builder().simulated(1L << 30);
        try (GpuPool pool = builder.limit(LIMIT).build()) {
            System.out.println("Tasks on " + pool.device().name());
            requests(pool);
            System.out.println("\n| From a free to its waiter, in microseconds | Median | 99th percentile |");
            System.out.println("|---|--:|--:|");
            for (boolean async : new boolean[] {false, true}) {
                handovers("a full budget", Budget.of(pool, "full", 48 * MIB), async);
                handovers("a full pool", Budget.of(pool, "all", Long.MAX_VALUE), async);
            }
            rollbacks(pool);
        }
    }

    /** They take turns, and each keeps its best pass, so that a busy machine favours none. */
    private static void requests(GpuPool pool) {
        Budget job = Budget.of(pool, "tenant", LIMIT).child("job", LIMIT);
        String[] names = {"`pool.buffer`", "`buffer` in a task, under two budgets", "`tryBuffer`", "`bufferAsync`"};
        long[] best = new long[names.length];
        Arrays.fill(best, Long.MAX_VALUE);
        for (int round = 0; round < ROUNDS; round++) {
            best[0] = Math.min(best[0], plain(pool));
            best[1] = Math.min(best[1], job.run(TaskCosts::blocking));
            best[2] = Math.min(best[2], job.run(TaskCosts::tried));
            best[3] = Math.min(best[3], job.run(TaskCosts::async));
        }
        System.out.println("\n| A buffer and its close | ns | Times a plain one |\n|---|--:|--:|");
        for (int i = 0; i < names.length; i++) {
            System.out.printf(Locale.ROOT, "| %s | %d | %.2f |%n", names[i], best[i] / PAIRS, 1.0 * best[i] / best[0]);
        }
    }

    // Each has a loop of its own, so that no call in it has several targets.
    private static long plain(GpuPool pool) {
        long start = System.nanoTime();
        for (int i = 0; i < PAIRS; i++) {
            pool.buffer(4096).close();
        }
        return System.nanoTime() - start;
    }

    private static long blocking(BufferScope scope) {
        long start = System.nanoTime();
        for (int i = 0; i < PAIRS; i++) {
            scope.buffer(4096).close();
        }
        return System.nanoTime() - start;
    }

    private static long tried(BufferScope scope) {
        long start = System.nanoTime();
        for (int i = 0; i < PAIRS; i++) {
            scope.tryBuffer(4096).orElseThrow().close();
        }
        return System.nanoTime() - start;
    }

    private static long async(BufferScope scope) {
        long start = System.nanoTime();
        for (int i = 0; i < PAIRS; i++) {
            scope.bufferAsync(4096).join().close();
        }
        return System.nanoTime() - start;
    }

    private static void handovers(String limit, Budget budget, boolean async) throws InterruptedException {
        ExecutorService thread = Executors.newSingleThreadExecutor();
        long[] nanos = new long[HANDOVERS];
        for (int i = -HANDOVERS / 4; i < HANDOVERS; i++) {
            try (BufferScope holder = budget.scope(); BufferScope waiter = budget.scope()) {
                DeviceBuffer held = holder.buffer(40 * MIB);
                CompletableFuture<Long> served = async
                        ? waiter.bufferAsync(40 * MIB).thenApply(buffer -> System.nanoTime())
                        : CompletableFuture.supplyAsync(() -> {
                            waiter.buffer(40 * MIB);
                            return System.nanoTime();
                        }, thread);
                // Long enough for the waiter's thread to go to sleep.
                do {
                    Thread.sleep(2);
                } while (budget.stats().waiting() == 0);
                long freed = System.nanoTime();
                held.close();
                nanos[Math.max(0, i)] = served.join() - freed;
            }
        }
        thread.shutdown();
        Arrays.sort(nanos);
        System.out.printf("| `%s`, in %s | %d | %d |%n", async ? "bufferAsync" : "buffer", limit,
                nanos[HANDOVERS / 2] / 1000, nanos[HANDOVERS * 99 / 100] / 1000);
    }

    private static void rollbacks(GpuPool pool) throws InterruptedException {
        boolean virtual = Runtime.version().feature() >= 21;
        ThreadFactory threads = virtual ? virtualThreads() : Executors.defaultThreadFactory();
        int few = virtual ? 1000 : 200;
        System.out.printf("%n| Tasks, on %s threads | Rollbacks | Processor time, in ms |%n|--:|--:|--:|%n",
                virtual ? "virtual" : "platform");
        for (int tasks : new int[] {few, 10 * few}) {
            // The same number of tasks in all for each size, after as many to warm up.
            int repeats = 20 * few / tasks;
            long[] sums = new long[2];
            for (int repeat = -repeats; repeat < repeats; repeat++) {
                crowd(pool, tasks, threads, repeat < 0 ? new long[2] : sums);
            }
            System.out.printf("| %d | %d | %d |%n", tasks, sums[0] / repeats, sums[1] / repeats / 1_000_000);
        }
    }

    /** Each task holds 4 KiB of a budget that is then full, and wants half of it. Adds up rollbacks and time. */
    private static void crowd(GpuPool pool, int tasks, ThreadFactory threads, long[] sums) throws InterruptedException {
        OperatingSystemMXBean system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        Budget budget = Budget.of(pool, "job", tasks * 4096L);
        CompletableFuture<Void> allHold = new CompletableFuture<>();
        AtomicInteger holding = new AtomicInteger();
        CountDownLatch done = new CountDownLatch(tasks);
        long start = system.getProcessCpuTime();
        for (int i = 0; i < tasks; i++) {
            threads.newThread(() -> {
                budget.run(scope -> {
                    scope.buffer(4096);
                    if (holding.incrementAndGet() == tasks) {
                        allHold.complete(null);
                    }
                    allHold.join();
                    return scope.buffer(tasks * 2048L).size();
                });
                done.countDown();
            }).start();
        }
        done.await();
        sums[0] += budget.stats().rollbacks();
        sums[1] += system.getProcessCpuTime() - start;
    }

    private static ThreadFactory virtualThreads() {
        try {
            Object builder = Thread.class.getMethod("ofVirtual").invoke(null);
            return (ThreadFactory) Class.forName("java.lang.Thread$Builder").getMethod("factory").invoke(builder);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException(e);
        }
    }
}
