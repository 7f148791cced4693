package io.lazyfree.benchmarks;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * lazyfree's side of the comparison, in a process of its own. It mirrors peers/replay.h, and prints
 * lines of a name and a number.
 *
 * <p>Usage: {@code Replay gpu|simulated trace|cold|threads STEPS [THREADS]}
 */
public final class Replay {
    private static final long WARM_UP_NANOS = 400_000_000;
    private static final long MEASURE_NANOS = 300_000_000;
    private static final int LEAST_PASSES = 7;
    private static final int WINDOWS = 3;

    private final boolean simulated;
    private final Steps steps;

    private Replay(boolean simulated, Steps steps) {
        this.simulated = simulated;
        this.steps = steps;
    }

    public static void main(String[] args) throws IOException, InterruptedException, ExecutionException {
        Replay replay = new Replay(args[0].equals("simulated"), Steps.load(Path.of(args[2])));
        if (args[1].equals("threads")) {
            replay.threads(args.length > 3 ? new int[] {Integer.parseInt(args[3])} : Comparison.THREAD_COUNTS);
        } else {
            replay.trace(args[1].equals("cold"));
        }
    }

    private GpuPoolBuilder builder() {
        return simulated ? GpuPool.builder().simulated(80L << 30) : GpuPool.builder();
    }

    private void trace(boolean onlyCold) {
        try (GpuPool pool = builder().build()) {
            long[] slots = steps.newSlots();
            long freeBefore = pool.deviceFreeBytes();
            long cold = steps.replay(pool, GpuStream.DEFAULT, slots);
            System.out.println("cold_ms " + cold / 1e6);
            if (onlyCold) {
                return;
            }
            long leastFree = pool.deviceFreeBytes();
            steps.replay(pool, GpuStream.DEFAULT, slots);
            long callsAfterTwoPasses = pool.stats().driverCalls();
            List<Long> times = new ArrayList<>();
            for (long nanos : new long[] {WARM_UP_NANOS, MEASURE_NANOS}) {
                times.clear();
                for (long end = System.nanoTime() + nanos; System.nanoTime() < end || times.size() < LEAST_PASSES; ) {
                    times.add(steps.replay(pool, GpuStream.DEFAULT, slots));
                    leastFree = Math.min(leastFree, pool.deviceFreeBytes());
                }
            }
            Collections.sort(times);
            System.out.println("warm_ns " + (double) times.get(times.size() / 2) / steps.count());
            System.out.println("peak_bytes " + (freeBefore - leastFree));
            System.out.println("late_calls " + (pool.stats().driverCalls() - callsAfterTwoPasses));
        }
        try (GpuPool pool = builder().limit(steps.peakLiveBytes() * 11 / 10).build()) {
            for (int pass = 0; pass < 2; pass++) {
                steps.replay(pool, GpuStream.DEFAULT, steps.newSlots());
            }
            System.out.println("fits_tight 1");
        } catch (GpuOutOfMemoryException e) {
            System.out.println("fits_tight 0");
        }
    }

    private void threads(int[] counts) throws InterruptedException, ExecutionException {
        try (GpuPool pool = builder().build()) {
            List<GpuStream> streams = new ArrayList<>();
            for (int count : counts) {
                while (streams.size() < count) {
                    streams.add(pool.register(simulated ? 0x1000L * (streams.size() + 1) : new CudaStream().handle()));
                }
                throughput(pool, streams, WARM_UP_NANOS);
                List<Double> rates = new ArrayList<>();
                while (rates.size() < WINDOWS) {
                    rates.add(throughput(pool, streams, MEASURE_NANOS));
                }
                Collections.sort(rates);
                System.out.println("mops_" + count + " " + rates.get(WINDOWS / 2));
            }
        }
    }

    /** Millions of operations a second, with each thread replaying the trace on its own stream. */
    private double throughput(GpuPool pool, List<GpuStream> streams, long nanos)
            throws InterruptedException, ExecutionException {
        ExecutorService threads = Executors.newFixedThreadPool(streams.size());
        long start = System.nanoTime();
        long operations = 0;
        for (Future<Long> done : threads.invokeAll(streams.stream().map(stream -> (Callable<Long>) () -> {
            long[] slots = steps.newSlots();
            long count = 0;
            for (; System.nanoTime() - start < nanos; count += steps.count()) {
                steps.replay(pool, stream, slots);
            }
            return count;
        }).toList())) {
            operations += done.get();
        }
        threads.shutdown();
        return operations * 1e3 / (System.nanoTime() - start);
    }
}
