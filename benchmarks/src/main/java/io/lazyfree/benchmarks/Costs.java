package io.lazyfree.benchmarks;

import io.lazyfree.DoubleFreeException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.InvalidPointerException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.function.IntConsumer;
import java.util.function.IntFunction;
import java.util.stream.LongStream;

/** Shows that no cost grows with the streams or the blocks, in a thread's CPU time on the simulated device. */
public final class Costs {
    private static final ThreadMXBean CPU = ManagementFactory.getThreadMXBean();
    private static final long WINDOW_NANOS = 40_000_000;
    private static final int WINDOWS = 7;
    private static final int MILLION = 1_000_000;

    private Costs() {}

    public static void main(String[] args) {
        compare("16 streams", 16, "4,095", 4095, Costs::amongStreams);
        compare("1,000 live blocks", 1000, "1,000,000", MILLION, Costs::amongBlocks);
        Tables.header("Slowest call, to a million blocks and back", List.of("Milliseconds"));
        for (String mode : List.of("default stream", "useOn", "freed on another stream")) {
            Tables.row(mode, List.of(Tables.number("%.1f", slowestCall(mode) / 1e6)));
        }
    }

    private static GpuPoolBuilder simulated() {
        return GpuPool.builder().simulated(80L << 30);
    }

    private static void compare(String few, int low, String many, int high, IntFunction<Map<String, Double>> costs) {
        // The first run has the JIT compiler's time in it.
        costs.apply(low);
        Map<String, Double> before = costs.apply(low);
        Map<String, Double> after = costs.apply(high);
        Tables.header("Nanoseconds", List.of(few, many, "Ratio"));
        before.forEach((name, nanos) -> Tables.row(name, List.of(Tables.number("%,.0f", nanos),
                Tables.number("%,.0f", after.get(name)), Tables.number("%.1f", after.get(name) / nanos))));
    }

    /** The median over some windows. The call is given a number that counts up. */
    private static double nanos(IntConsumer call) {
        double[] windows = new double[WINDOWS];
        int calls = 0;
        for (int window = 0; window < WINDOWS; window++) {
            long start = CPU.getCurrentThreadCpuTime();
            int first = calls;
            do {
                for (int end = calls + 256; calls < end; calls++) {
                    call.accept(calls);
                }
            } while (CPU.getCurrentThreadCpuTime() - start < WINDOW_NANOS);
            windows[window] = (double) (CPU.getCurrentThreadCpuTime() - start) / (calls - first);
        }
        Arrays.sort(windows);
        return windows[WINDOWS / 2];
    }

    private static Map<String, Double> amongStreams(int count) {
        Map<String, Double> costs = new LinkedHashMap<>();
        for (String kind : List.of("raw", "registered")) {
            try (GpuPool pool = simulated().build()) {
                List<GpuStream> streams = LongStream.rangeClosed(1, count).map(i -> 0x1000 * i)
                        .mapToObj(handle -> kind.equals("raw") ? GpuStream.of(handle) : pool.register(handle)).toList();
                for (long size : new long[] {4 << 10, 64 << 20}) {
                    costs.put("Allocate and free " + (size >> 10) + " KiB on " + kind + " streams in turn", nanos(i -> {
                        GpuStream stream = streams.get(i % count);
                        pool.free(pool.allocate(size, stream), stream);
                    }));
                }
                if (kind.equals("registered")) {
                    costs.put("`stats()`", nanos(i -> pool.stats()));
                    streams.forEach(GpuStream::close);
                    costs.put("After all have closed: register, allocate, free, close", nanos(i -> {
                        try (GpuStream stream = pool.register(0x1000L * (count + 1 + i))) {
                            pool.free(pool.allocate(4096, stream));
                        }
                    }));
                }
            }
        }
        return costs;
    }

    private static Map<String, Double> amongBlocks(int count) {
        Map<String, Double> costs = new LinkedHashMap<>();
        try (GpuPool pool = simulated().limit(1L << 30).build()) {
            long[] live = LongStream.range(0, count).map(i -> pool.allocate(512)).toArray();
            long dead = pool.allocate(512);
            pool.free(dead);
            costs.put("A double free", nanos(i -> refuse(pool, dead)));
            costs.put("A free inside a block", nanos(i -> refuse(pool, live[count / 2] + 256)));
            GpuStream other = pool.register(0x1000);
            costs.put("Allocate, `useOn`, free", nanos(i -> {
                long block = pool.allocate(512);
                pool.useOn(block, other);
                pool.free(block);
            }));
            Deque<Long> spare = new ArrayDeque<>();
            pool.addSpillHandler(bytes -> {
                pool.free(spare.remove());
                return true;
            });
            costs.put("An allocation that spills", nanos(i -> spare.add(pool.allocate(4 << 20))));
            spare.forEach(pool::free);
            Arrays.stream(live).forEach(pool::free);
        }
        return costs;
    }

    private static void refuse(GpuPool pool, long address) {
        try {
            pool.free(address);
        } catch (DoubleFreeException | InvalidPointerException expected) {
            return;
        }
        throw new IllegalStateException("the free was not refused");
    }

    private static long slowestCall(String mode) {
        SplittableRandom random = new SplittableRandom(1);
        long slowest = 0;
        try (GpuPool pool = simulated().build()) {
            GpuStream other = pool.register(0x1000);
            long[] blocks = new long[MILLION];
            // Fills the slots, replaces each block with one of another size, and empties them.
            for (int step = 0; step < 3 * MILLION; step++) {
                int slot = (int) (step * 999_983L % MILLION);
                if (mode.equals("useOn")) {
                    pool.useOn(blocks[slot], other);
                }
                long start = CPU.getCurrentThreadCpuTime();
                pool.free(blocks[slot], mode.startsWith("freed") ? other : GpuStream.DEFAULT);
                blocks[slot] = step < 2 * MILLION ? pool.allocate(1 + random.nextInt(4096)) : 0;
                slowest = Math.max(slowest, CPU.getCurrentThreadCpuTime() - start);
            }
            long start = CPU.getCurrentThreadCpuTime();
            pool.free(pool.allocate(1 << 20));
            return Math.max(slowest, CPU.getCurrentThreadCpuTime() - start);
        }
    }
}
