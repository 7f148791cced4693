package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.PoolStats;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * How much memory a pool takes for traces that do not repeat exactly. It runs on the simulated device.
 *
 * <p>Usage: {@code Footprint TRACES [frugal]}
 */
public final class Footprint {
    private static final long DEVICE_BYTES = 320L << 30;
    private static final int PASSES = 6;
    private static final int WARM_FROM = 3;
    private static final List<Form> FORMS = List.of(new Form("As recorded", 1, 0, 1), new Form("Times 0.7", 0.7, 0, 1),
            new Form("Times 3", 3, 0, 1), new Form("Off by 1%", 1, 0.01, 1));

    /** Each size is multiplied by {@code scale}, and then off by up to {@code jitter} of itself, anew in each pass. */
    record Form(String title, double scale, double jitter, long seed) {}

    /** The driver calls are those of the warm passes. */
    record Outcome(long peakReservedBytes, long peakLiveBytes, double callsPerThousand) {
        @Override
        public String toString() {
            return Tables.number("%.3f", (double) peakReservedBytes / peakLiveBytes)
                    + Tables.number(", %.0f", callsPerThousand);
        }
    }

    private Footprint() {}

    public static void main(String[] args) throws IOException {
        print(Path.of(args[0]), Arrays.asList(args).contains("frugal"));
    }

    static void print(Path folder, boolean frugal) throws IOException {
        System.out.println("\n## On the simulated device" + (frugal ? ", with frugal" : "")
                + ": peak reserved over peak live bytes, and driver calls for 1,000 allocations");
        Tables.header("Trace", FORMS.stream().map(Form::title).toList());
        for (Path file : Traces.in(folder)) {
            Steps steps = Traces.read(file);
            List<String> cells = new ArrayList<>();
            FORMS.forEach(form -> cells.add(replay(steps, form, GpuPool.builder().frugal(frugal)).toString()));
            Tables.row(Traces.name(file), cells);
        }
    }

    static Outcome replay(Steps steps, Form form, GpuPoolBuilder builder) {
        try (GpuPool pool = builder.simulated(DEVICE_BYTES).build()) {
            List<GpuStream> streams = IntStream.range(0, steps.streamCount())
                    .mapToObj(index -> index == 0 ? GpuStream.DEFAULT : pool.register(0x1000L * index)).toList();
            Random random = new Random(form.seed());
            PoolStats warm = pool.stats();
            for (int pass = 0; pass < PASSES; pass++) {
                warm = pass == WARM_FROM ? pool.stats() : warm;
                long[] live = new long[steps.slotCount()];
                for (int i = 0; i < steps.count(); i++) {
                    int slot = steps.slots()[i];
                    GpuStream stream = streams.get(steps.streams()[i]);
                    if (steps.sizes()[i] == 0) {
                        pool.free(live[slot], stream);
                        live[slot] = 0;
                    } else {
                        double factor = form.scale() * (1 + form.jitter() * (2 * random.nextDouble() - 1));
                        live[slot] = pool.allocate(Math.max(1, (long) (steps.sizes()[i] * factor)), stream);
                    }
                }
                Arrays.stream(live).forEach(pool::free);
            }
            PoolStats end = pool.stats();
            return new Outcome(end.peakReservedBytes(), end.peakLiveBytes(),
                    1000.0 * (end.driverCalls() - warm.driverCalls()) / (end.allocations() - warm.allocations()));
        }
    }
}
