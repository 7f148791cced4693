package io.lazyfree.benchmarks;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.LongSupplier;
import java.util.stream.LongStream;

/**
 * The Java side of the comparison, in a process of its own. It mirrors peers/measures.h, and prints lines of a name and
 * a number. Each measure has a pool and streams of its own, whose making is not timed.
 *
 * <p>Usage: {@code Replay gpu|simulated STEPS MEASURE...}
 */
public final class Replay {
    private final boolean simulated;
    private final Steps steps;
    private final List<Measure> measures;
    private long leastFree;

    private Replay(boolean simulated, Steps steps, List<Measure> measures) {
        this.simulated = simulated;
        this.steps = steps;
        this.measures = measures;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        Replay replay = new Replay(args[0].equals("simulated"), Steps.load(Path.of(args[1])),
                Arrays.stream(args).skip(2).map(Measure::named).toList());
        // This pool stays empty, and keeps the context from one measure to the next.
        try (GpuPool context = replay.builder().build()) {
            context.deviceFreeBytes();
            Processes.awaitTurn();
            for (Measure measure : replay.measures) {
                replay.run(measure);
            }
        }
    }

    private GpuPoolBuilder builder() {
        return simulated ? GpuPool.builder().simulated(80L << 30) : GpuPool.builder();
    }

    private void run(Measure measure) throws IOException, InterruptedException {
        switch (measure) {
            case DEFAULT, FIRST -> replay(measure, builder(), Player.Addresses::new);
            case BUFFER -> replay(measure, builder(), Player.Buffers::new);
            case STREAM, RAW -> {
                long[] handles = handles(steps.streamCount());
                replay(measure, builder(),
                        (pool, trace) -> new Player.OnStreams(pool, trace, streams(pool, handles, measure)));
            }
            // The cap is the pool's own bound on its footprint, so it is never passed.
            case MAX_IDLE -> replay(
                    measure, builder().maxIdle(2 * steps.peakLiveBytes() + (1L << 30)), Player.Addresses::new);
            case TRY_REUSE -> replay(measure, builder(), Player.Reusing::new);
            case TRACING -> {
                Path file = Files.createTempFile("lazyfree-", ".csv");
                file.toFile().deleteOnExit();
                replay(measure, builder().recordTrace(file), Player.Addresses::new);
            }
            case RECORDER -> replay(measure, builder().flightRecorder(Path.of(System.getProperty("java.io.tmpdir"))),
                    Player.Addresses::new);
            case FRUGAL -> replay(measure, builder().frugal(true), Player.Addresses::new);
            case PINNED -> replay(measure, builder().memory(MemoryKind.PINNED_HOST), Player.Addresses::new);
            case LIMIT -> print(measure.figure("fits"), fits(steps.peakLiveBytes() * 11 / 10) ? 1 : 0);
            case PIPELINE, RAW_PIPELINE -> pipeline(measure);
            case THREADS -> threads();
            case TAIL -> { }
            default -> throw new IllegalArgumentException(measure + " is not measured on a trace");
        }
    }

    private void replay(Measure measure, GpuPoolBuilder builder, BiFunction<GpuPool, Steps, Player> api) {
        try (GpuPool pool = builder.build()) {
            // As for the peers, whatever the allocator took when it was made counts.
            long freeBefore = pool.deviceFreeBytes() + pool.stats().reservedBytes();
            Player player = api.apply(pool, steps);
            long first = player.pass();
            print(measure.figure("first"), first / 1e6);
            if (measure == Measure.FIRST) {
                return;
            }
            leastFree = pool.deviceFreeBytes();
            player.pass();
            long callsAfterTwoPasses = pool.stats().driverCalls();
            warm(measure, pool, freeBefore, player.count(), player::pass);
            print(measure.figure("calls"), pool.stats().driverCalls() - callsAfterTwoPasses);
            if (measure == Measure.DEFAULT && measures.contains(Measure.TAIL)) {
                long[] times = Timing.eachCall(player);
                print("tail_p999", times[(int) (times.length * 999L / 1000)]);
                print("tail_worst", times[times.length - 1]);
            }
        }
    }

    private void warm(Measure measure, GpuPool pool, long freeBefore, int operations, LongSupplier pass) {
        leastFree = Math.min(leastFree, pool.deviceFreeBytes());
        long median = Timing.warm(() -> {
            long nanos = pass.getAsLong();
            leastFree = Math.min(leastFree, pool.deviceFreeBytes());
            return nanos;
        });
        print(measure.figure("ns"), (double) median / operations);
        // The pool's own peak shows what it gave back within a pass. The host's free memory says nothing of the pool.
        long drop = measure == Measure.PINNED ? 0 : freeBefore - leastFree;
        print(measure.figure("bytes"), Math.max(drop, pool.stats().peakReservedBytes()));
    }

    private boolean fits(long limit) {
        try (GpuPool pool = builder().limit(limit).build()) {
            Player player = new Player.Addresses(pool, steps);
            player.pass();
            player.pass();
            return true;
        } catch (GpuOutOfMemoryException e) {
            return false;
        }
    }

    private void pipeline(Measure measure) {
        long[] handles = handles(2);
        try (GpuPool pool = builder().build()) {
            leastFree = pool.deviceFreeBytes() + pool.stats().reservedBytes();
            GpuStream[] streams = streams(pool, handles, measure);
            try (Pipeline pipeline = new Pipeline(pool, steps, streams[0], streams[1])) {
                warm(measure, pool, leastFree, pipeline.blocks(), pipeline::pass);
            }
        }
    }

    private void threads() throws InterruptedException {
        try (GpuPool pool = builder().build()) {
            GpuStream[] streams = streams(pool, handles(Crowd.COUNTS[Crowd.COUNTS.length - 1]), Measure.THREADS);
            for (int count : Crowd.COUNTS) {
                print(Measure.THREADS.figure(Integer.toString(count)),
                        Crowd.measure(pool, steps, Arrays.copyOf(streams, count)));
            }
        }
    }

    private long[] handles(int count) {
        return LongStream.rangeClosed(1, count).map(i -> simulated ? 0x1000 * i : new CudaStream().handle()).toArray();
    }

    private static GpuStream[] streams(GpuPool pool, long[] handles, Measure measure) {
        boolean raw = measure == Measure.RAW || measure == Measure.RAW_PIPELINE;
        return Arrays.stream(handles).mapToObj(handle -> raw ? GpuStream.of(handle) : pool.register(handle))
                .toArray(GpuStream[]::new);
    }

    private static void print(String name, double value) {
        System.out.println(name + " " + value);
    }
}
