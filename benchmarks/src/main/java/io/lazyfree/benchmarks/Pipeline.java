package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLongArray;

/**
 * The caller allocates a trace's sizes on one stream, and another thread frees each block on its own. It mirrors
 * {@code pipeline} in peers/measures.h.
 */
final class Pipeline implements AutoCloseable {
    private static final int DEPTH = 64;
    /** Longs from one place in the ring to the next, which keeps them on cache lines of their own. */
    private static final int SPACING = 16;
    private static final long END = -1;

    private final GpuPool pool;
    private final GpuStream producing;
    private final long[] sizes;
    /** An empty place holds 0. */
    private final AtomicLongArray ring = new AtomicLongArray((DEPTH + 1) * SPACING);
    private final CompletableFuture<Void> consumer;
    private long given;

    Pipeline(GpuPool pool, Steps steps, GpuStream producing, GpuStream consuming) {
        this.pool = pool;
        this.producing = producing;
        this.sizes = Arrays.stream(steps.sizes()).filter(size -> size != 0).toArray();
        this.consumer = CompletableFuture.runAsync(() -> consume(pool, ring, consuming), r -> new Thread(r).start());
    }

    int blocks() {
        return sizes.length;
    }

    /** Returns the nanoseconds that it takes to hand over each size once. */
    long pass() {
        long start = System.nanoTime();
        for (long size : sizes) {
            give(pool.allocate(size, producing));
        }
        return System.nanoTime() - start;
    }

    private void give(long address) {
        int place = place(given++);
        while (ring.getAcquire(place) != 0) {
            // Throws what has stopped the consumer, if anything has.
            consumer.getNow(null);
        }
        ring.setRelease(place, address);
    }

    private static void consume(GpuPool pool, AtomicLongArray ring, GpuStream stream) {
        for (long taken = 0; ; ) {
            long address = ring.getAcquire(place(taken));
            if (address == END) {
                return;
            } else if (address != 0) {
                ring.setRelease(place(taken++), 0);
                pool.free(address, stream);
            }
        }
    }

    private static int place(long block) {
        return (int) (block % DEPTH + 1) * SPACING;
    }

    @Override
    public void close() {
        give(END);
        consumer.join();
    }
}
