package io.lazyfree.spark;

import io.lazyfree.internal.BudgetParts;
import io.lazyfree.internal.Facades;
import io.lazyfree.tasks.Budget;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskKilledException;

/** Ends the waits for one pool's memory that Spark has made pointless. */
final class Watchdog {
    private static final long POLL_MILLIS = 100;

    /**
     * The tasks of a barrier stage wait for each other, so one that holds memory is unlikely to let go. Only tests
     * change this.
     */
    static volatile long barrierStallNanos = TimeUnit.SECONDS.toNanos(5);

    private final Map<Budget, TaskContext> tasks = new ConcurrentHashMap<>();
    private final ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor(work -> {
        Thread thread = new Thread(work, "lazyfree-spark-watchdog");
        thread.setDaemon(true);
        return thread;
    });

    Watchdog() {
        timer.scheduleWithFixedDelay(() -> tasks.forEach(this::look), POLL_MILLIS, POLL_MILLIS, TimeUnit.MILLISECONDS);
    }

    void add(Budget budget, TaskContext task) {
        tasks.put(budget, task);
    }

    void remove(Budget budget) {
        tasks.remove(budget);
    }

    private void look(Budget budget, TaskContext task) {
        BudgetParts parts = Facades.unwrap(budget);
        // Spark marks a task that it kills, but interrupts the thread only if the job asks for that.
        if (task.isInterrupted()) {
            parts.tasks().cancelWaits(parts.account(), new TaskKilledException());
        } else if (task instanceof BarrierTaskContext) {
            parts.account().setLongestStall(waitsOnlyForItsStage(task) ? barrierStallNanos : Long.MAX_VALUE);
        }
    }

    private boolean waitsOnlyForItsStage(TaskContext task) {
        return tasks.values().stream().anyMatch(other -> other != task && other.stageId() == task.stageId())
                && tasks.entrySet().stream().allMatch(
                        other -> other.getValue().stageId() == task.stageId() || other.getKey().usedBytes() == 0);
    }

    void close() {
        timer.shutdownNow();
    }
}
