package io.lazyfree.examples;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.tasks.Budget;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;
import jcuda.driver.CUfunction;
import org.jspecify.annotations.Nullable;

/** Two threads serve 2,000 requests at once, in the 16 MiB that a model's weights leave of the pool. */
public final class ServingExample {
    private static final int REQUESTS = 2000;
    private static final int WEIGHTS = 4 << 20;
    /** The integers that a request's cache gains at each step. */
    private static final int WIDTH = 16 << 10;

    private final ExecutorService threads = Executors.newFixedThreadPool(2);
    private final int[] weights = new Random(1).ints(WEIGHTS).toArray();
    private final Budget budget;
    private final DeviceBuffer resident;
    /** Null on the simulated device, which runs no kernel. */
    private final @Nullable CUfunction kernel;

    private ServingExample(GpuPool pool, @Nullable CUfunction kernel) {
        this.budget = Budget.of(pool, "serving", Long.MAX_VALUE);
        this.resident = pool.buffer(4L * WEIGHTS);
        this.kernel = kernel;
        resident.copyFrom(weights);
    }

    /**
     * Serves the requests, and checks every answer against the CPU's.
     *
     * @param args none for GPU 0 and NVRTC, {@code --nvcc} to compile with that, or {@code --simulated} for no GPU
     * @throws Exception if a request fails, or the kernel cannot be compiled
     */
    public static void main(String[] args) throws Exception {
        boolean simulated = List.of(args).equals(List.of("--simulated"));
        GpuPoolBuilder builder = simulated ? GpuPool.builder().simulated(1L << 30) : GpuPool.builder();
        try (GpuPool pool = builder.limit(4L * WEIGHTS + (16 << 20)).build()) {
            new ServingExample(pool, simulated ? null : Kernels.function(Kernels.load("decode.cu", args), "decode"))
                    .serveAll();
            System.out.printf("%d failures, in %d MiB of %s%n",
                    pool.stats().failures(), pool.stats().peakReservedBytes() >> 20, pool.device().name());
        }
    }

    private void serveAll() {
        try (budget; resident) {
            List<CompletableFuture<int[]>> answers = IntStream.range(0, REQUESTS).mapToObj(this::serve).toList();
            // Some clients hang up while they wait for memory, and some in the middle of their steps.
            IntStream.range(0, REQUESTS).filter(id -> id % 20 == 19).forEach(id -> answers.get(id).cancel(false));
            int cancelled = 0;
            for (int id = 0; id < REQUESTS; id++) {
                try {
                    if (!Arrays.equals(answers.get(id).join(), onCpu(id, steps(id)))) {
                        throw new IllegalStateException("the answer to request " + id + " differs from the CPU's");
                    }
                } catch (CancellationException e) {
                    cancelled++;
                }
            }
            System.out.printf("%d answers equal the CPU's; %d requests were cancelled; the mean wait was %d ms%n",
                    REQUESTS - cancelled, cancelled, budget.stats().timeWaited().toMillis() / REQUESTS);
        } finally {
            threads.shutdown();
        }
    }

    /** A request takes all its memory at once. It holds nothing while it waits, so it is never failed for another. */
    private CompletableFuture<int[]> serve(int id) {
        CompletableFuture<int[]> answer = new CompletableFuture<>();
        BufferScope scope = budget.scope();
        CompletableFuture<DeviceBuffer> room = scope.bufferAsync(4L * WIDTH * steps(id));
        answer.whenComplete((result, error) -> room.cancel(false));
        CompletableFuture<DeviceBuffer> work = room;
        for (int step = 0; step < steps(id); step++) {
            int now = step;
            work = work.thenApplyAsync(cache -> answer.isDone() ? cache : decode(id, now, cache, answer), threads);
        }
        // Only the end of the chain closes the scope, since no kernel may be launched on memory that has been freed.
        work.thenApply(cache -> {
            int[] last = new int[WIDTH];
            cache.copyTo(last, 0, WIDTH, cache.size() - 4L * WIDTH);
            return last;
        }).whenComplete((last, error) -> {
            scope.close();
            if (error == null) {
                answer.complete(last);
            } else {
                answer.completeExceptionally(error);
            }
        });
        return answer;
    }

    private DeviceBuffer decode(int id, int step, DeviceBuffer cache, CompletableFuture<int[]> answer) {
        if (kernel == null) {
            int[] row = new int[WIDTH];
            cache.copyTo(row, 0, step == 0 ? 0 : WIDTH, 4L * WIDTH * Math.max(0, step - 1));
            cache.copyFrom(next(id, step, row), 0, WIDTH, 4L * WIDTH * step);
        } else {
            Kernels.enterPrimaryContext();
            Kernels.launch(kernel, WIDTH, null, cache.address(), resident.address(), WEIGHTS, id, step);
        }
        if (id % 20 == 9 && step == 1) {
            answer.cancel(false);
        }
        return cache;
    }

    private static int steps(int id) {
        return 3 + id % 7;
    }

    private int[] onCpu(int id, int steps) {
        return steps == 0 ? new int[WIDTH] : next(id, steps - 1, onCpu(id, steps - 1));
    }

    private int[] next(int id, int step, int[] row) {
        Arrays.setAll(row, i -> 31 * row[i] + weights[(id * 1021 + step * WIDTH + i) % WEIGHTS]);
        return row;
    }
}
