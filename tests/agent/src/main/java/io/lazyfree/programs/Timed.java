package io.lazyfree.programs;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Runs a program's steps, and prints the line that compare.py reads. */
final class Timed {
    private Timed() {}

    /** A step's result depends only on its number. */
    interface Step {
        long run(int number) throws Exception;
    }

    static void run(int steps, int threads, Step step) throws InterruptedException, ExecutionException {
        List<Callable<Long>> work = new ArrayList<>();
        for (int number = 0; number < steps; number++) {
            int own = number;
            work.add(() -> step.run(own));
        }
        ExecutorService executor = Executors.newFixedThreadPool(threads);
        try {
            long start = System.nanoTime();
            long checksum = 0;
            for (Future<Long> result : executor.invokeAll(work)) {
                checksum = 31 * checksum + result.get();
            }
            System.out.println("checksum " + checksum + " seconds " + (System.nanoTime() - start) / 1e9);
        } finally {
            executor.shutdown();
        }
    }
}
