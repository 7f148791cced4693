package io.lazyfree.benchmarks;

import java.util.Arrays;
import java.util.function.LongSupplier;
import java.util.stream.LongStream;

/** How passes are repeated and summed up. peers/measures.h does the same. */
final class Timing {
    /** Twice the C++ programs', to give the JIT compiler its time. */
    static final long WARM_UP_NANOS = 200_000_000;

    private static final long MEASURE_NANOS = 150_000_000;
    private static final int LEAST_WARM_UP_PASSES = 2;
    private static final int LEAST_PASSES = 7;
    private static final int TAIL_PASSES = 5;

    private Timing() {}

    /** The median of what a pass returns once it is warm. */
    static long warm(LongSupplier pass) {
        repeat(pass, WARM_UP_NANOS, LEAST_WARM_UP_PASSES);
        long[] times = repeat(pass, MEASURE_NANOS, LEAST_PASSES).sorted().toArray();
        return times[times.length / 2];
    }

    /** The nanoseconds of each call in a few warm passes, in rising order. Each includes one reading of the clock. */
    static long[] eachCall(Player player) {
        long[] times = new long[TAIL_PASSES * player.count()];
        for (long end = System.nanoTime() + WARM_UP_NANOS; System.nanoTime() < end; ) {
            timeCalls(player, times, 0);
        }
        for (int pass = 0; pass < TAIL_PASSES; pass++) {
            timeCalls(player, times, pass * player.count());
        }
        Arrays.sort(times);
        return times;
    }

    private static void timeCalls(Player player, long[] times, int offset) {
        for (int i = 0; i < player.count(); i++) {
            long start = System.nanoTime();
            player.play(i, i + 1);
            times[offset + i] = System.nanoTime() - start;
        }
        player.freeTheRest();
    }

    private static LongStream repeat(LongSupplier pass, long nanos, int least) {
        LongStream.Builder times = LongStream.builder();
        long end = System.nanoTime() + nanos;
        for (int done = 0; done < least || System.nanoTime() < end; done++) {
            times.add(pass.getAsLong());
        }
        return times.build();
    }
}
