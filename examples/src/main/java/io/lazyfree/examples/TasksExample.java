package io.lazyfree.examples;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.tasks.Budget;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;

/** Eight tasks, each of which wants 32 MiB, share a budget of 24 MiB. They wait and split, and none fails. */
public final class TasksExample {
    private static final int TASKS = 8;
    private static final int ROWS = 4 << 20;

    private TasksExample() {}

    /**
     * Runs the tasks, checks their results, and prints how often they gave way.
     *
     * @param args none for GPU 0, or {@code --simulated} for no GPU
     */
    public static void main(String[] args) {
        int[] batch = IntStream.range(0, ROWS).toArray();
        long expected = Arrays.stream(batch).asLongStream().sum();
        ExecutorService threads = Executors.newFixedThreadPool(4);
        try (GpuPool pool = Devices.builder(args).build(); Budget job = Budget.of(pool, "job", 24L << 20)) {
            List<CompletableFuture<List<Long>>> tasks = IntStream.range(0, TASKS)
                    .mapToObj(task -> CompletableFuture.supplyAsync(
                            () -> job.run(batch, TasksExample::halves, TasksExample::sum), threads))
                    .toList();
            for (CompletableFuture<List<Long>> task : tasks) {
                // There is one result for each part of the batch.
                if (task.join().stream().mapToLong(Long::longValue).sum() != expected) {
                    throw new IllegalStateException("a sum differs from the CPU's");
                }
            }
            System.out.printf("%d tasks gave the right sum, after %d splits and %d rollbacks, with %d failures%n",
                    TASKS, job.stats().splits(), job.stats().rollbacks(), pool.stats().failures());
        } finally {
            threads.shutdown();
        }
    }

    private static List<int[]> halves(int[] rows) {
        int middle = rows.length / 2;
        return middle == 0 ? List.of()
                : List.of(Arrays.copyOfRange(rows, 0, middle), Arrays.copyOfRange(rows, middle, rows.length));
    }

    /** This may run more than once, so it changes nothing outside its scope. */
    private static long sum(BufferScope scope, int[] rows) {
        DeviceBuffer input = scope.buffer(4L * rows.length);
        DeviceBuffer output = scope.buffer(4L * rows.length);
        input.copyFrom(rows);
        // A copy stands in for a kernel.
        output.copyFrom(input);
        int[] result = new int[rows.length];
        output.copyTo(result);
        return Arrays.stream(result).asLongStream().sum();
    }
}
