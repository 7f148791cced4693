package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** One block of 1 GiB, allocated and freed on a random one of many streams in each round, as in peers/rounds.cpp. */
final class Rounds {
    private static final long GIB = 1L << 30;
    private static final int[] STREAM_COUNTS = {8, 32, 64};
    private static final int ROUNDS = 2000;
    private static final int WINDOWS = 5;
    private static final long WARM_UP_NANOS = 100_000_000;
    private static final long CLEARED_BYTES = 256;

    /** Empty on the simulated device. */
    private final List<CudaStream> handles;
    private int random;

    private Rounds(List<CudaStream> handles) {
        this.handles = handles;
    }

    static void print(boolean onGpu, @Nullable Path peersProgram) throws IOException, InterruptedException {
        Map<String, Double> peer =
                peersProgram == null ? Map.of() : Processes.measure(List.of(List.of(peersProgram.toString()))).get(0);
        Rounds rounds = new Rounds(Stream.generate(CudaStream::new).limit(onGpu ? 64 : 0).toList());
        System.out.println("\n## One block of 1 GiB over many streams: peak MiB reserved, and microseconds a round");
        Tables.header("Streams", List.of("Work in a round", "Registered", "Raw", Contender.ASYNC.title()));
        for (String work : onGpu ? List.of("none", "memset") : List.of("none")) {
            for (int count : STREAM_COUNTS) {
                List<String> cells = new ArrayList<>(List.of(work));
                cells.add(rounds.measure(count, true, work.equals("memset")));
                cells.add(rounds.measure(count, false, work.equals("memset")));
                cells.add(cell(peer.getOrDefault(work + count + "_bytes", Double.NaN),
                        peer.getOrDefault(work + count + "_ns", Double.NaN)));
                Tables.row(Integer.toString(count), cells);
            }
        }
    }

    private static String cell(double bytes, double nanos) {
        return Tables.number("%.0f", bytes / (1 << 20)) + ", " + Tables.number("%.2f", nanos / 1000);
    }

    private String measure(int count, boolean registered, boolean withWork) {
        try (GpuPool pool = (handles.isEmpty() ? GpuPool.builder().simulated(80 * GIB) : GpuPool.builder()).build()) {
            GpuStream[] streams = new GpuStream[count];
            for (int i = 0; i < count; i++) {
                long handle = handles.isEmpty() ? 0x1000L * (i + 1) : handles.get(i).handle();
                streams[i] = registered ? pool.register(handle) : GpuStream.of(handle);
            }
            for (long end = System.nanoTime() + WARM_UP_NANOS; System.nanoTime() < end; ) {
                window(pool, streams, withWork);
            }
            random = 1;
            double[] times = new double[WINDOWS];
            Arrays.setAll(times, i -> window(pool, streams, withWork));
            Arrays.sort(times);
            return cell(pool.stats().peakReservedBytes(), times[WINDOWS / 2]);
        }
    }

    /** Nanoseconds a round, with the wait for what the rounds have queued. */
    private double window(GpuPool pool, GpuStream[] streams, boolean withWork) {
        long start = System.nanoTime();
        for (int round = 0; round < ROUNDS; round++) {
            random = random * 1_664_525 + 1_013_904_223;
            int chosen = (random >>> 16) % streams.length;
            long block = pool.allocate(GIB, streams[chosen]);
            if (withWork) {
                handles.get(chosen).clear(block, CLEARED_BYTES);
            }
            pool.free(block, streams[chosen]);
        }
        if (!handles.isEmpty()) {
            CudaStream.waitForAll();
        }
        return (double) (System.nanoTime() - start) / ROUNDS;
    }
}
