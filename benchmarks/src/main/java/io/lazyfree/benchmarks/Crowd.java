package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Phaser;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.IntStream;

/** Threads that each replay a trace on a stream of their own. It mirrors {@code crowd} in peers/measures.h. */
final class Crowd {
    static final int[] COUNTS = {1, 4, 8, 16};

    private static final long WINDOW_NANOS = 100_000_000;
    private static final int WINDOWS = 3;
    private static final int STRIDE = 256;
    /** Longs from one thread's counter to the next, which keeps them on cache lines of their own. */
    private static final int SPACING = 16;

    private final AtomicLongArray counters;
    private final Phaser started;
    private volatile boolean stopping;

    private Crowd(int threads) {
        counters = new AtomicLongArray((threads + 1) * SPACING);
        started = new Phaser(threads + 1);
    }

    /** Millions of operations a second, with a thread for each stream. */
    static double measure(GpuPool pool, Steps steps, GpuStream[] streams) throws InterruptedException {
        Crowd crowd = new Crowd(streams.length);
        List<Thread> threads = new ArrayList<>();
        for (GpuStream stream : streams) {
            GpuStream[] own = new GpuStream[steps.streamCount()];
            Arrays.fill(own, stream);
            int counter = (threads.size() + 1) * SPACING;
            threads.add(new Thread(() -> crowd.work(new Player.OnStreams(pool, steps, own), counter)));
        }
        threads.forEach(Thread::start);
        double rate = crowd.watch();
        for (Thread thread : threads) {
            thread.join();
        }
        return rate;
    }

    private void work(Player player, int counter) {
        // Under contention a slow allocator would not get through its first pass in the warm-up.
        synchronized (counters) {
            player.pass();
        }
        started.arriveAndAwaitAdvance();
        long done = 0;
        for (int from = 0; !stopping; ) {
            int to = Math.min(from + STRIDE, player.count());
            player.play(from, to);
            done += to - from;
            counters.setRelease(counter, done);
            from = to % player.count();
            if (from == 0) {
                player.freeTheRest();
            }
        }
        player.freeTheRest();
    }

    private double watch() throws InterruptedException {
        started.arriveAndAwaitAdvance();
        TimeUnit.NANOSECONDS.sleep(Timing.WARM_UP_NANOS);
        double[] rates = new double[WINDOWS];
        for (int window = 0; window < WINDOWS; window++) {
            long start = System.nanoTime();
            long before = total();
            TimeUnit.NANOSECONDS.sleep(WINDOW_NANOS);
            rates[window] = (total() - before) * 1e3 / (System.nanoTime() - start);
        }
        stopping = true;
        Arrays.sort(rates);
        return rates[WINDOWS / 2];
    }

    private long total() {
        return IntStream.range(0, counters.length()).mapToLong(counters::get).sum();
    }
}
