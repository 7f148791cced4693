package io.lazyfree.benchmarks;

import io.lazyfree.ByteSize;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.function.DoubleSupplier;
import java.util.stream.LongStream;

/**
 * Times a store on GPU 0 beside one pinned copy of the same bytes. A spill is timed as a user meets it: the pool is
 * full of idle buffers, and new ones of the same size are allocated until all of those have gone. The
 * clock stops when the GPU has finished.
 */
public final class SpillRates {
    private static final long BYTES = 1L << 30;
    private static final int ROUNDS = 5;

    private SpillRates() {}

    /** Takes the directory for the spill files. */
    public static void main(String[] args) {
        Path directory = Path.of(args.length == 0 ? System.getProperty("java.io.tmpdir") : args[0]);
        try (GpuPool pool = GpuPool.builder().limit(BYTES).initialSize(BYTES).build();
                GpuStream stream = pool.register(new CudaStream().handle())) {
            System.out.println("GB/s for " + ByteSize.format(BYTES) + " on " + pool.device().name());
            Rates pinned = pinnedCopy(pool);
            Tables.header("Buffers", List.of("Out", "Of the pinned copy", "Out, the first time", "Back"));
            print("One pinned copy", pinned, pinned);
            for (long size : new long[] {256 << 20, 16 << 20, 4 << 20, 1 << 20}) {
                print(ByteSize.format(size) + ", to the host", spill(pool, stream, size, BYTES, directory), pinned);
            }
            print("16 MiB, default stream", spill(pool, GpuStream.DEFAULT, 16 << 20, BYTES, directory), pinned);
            print("16 MiB, to disk", spill(pool, stream, 16 << 20, 0, directory), pinned);
        }
    }

    private record Rates(double[] out, double[] back) {
        Rates() {
            this(new double[ROUNDS], new double[ROUNDS]);
        }
    }

    private static Rates pinnedCopy(GpuPool pool) {
        Rates rates = new Rates();
        try (GpuPool host = GpuPool.builder().memory(MemoryKind.PINNED_HOST).build();
                DeviceBuffer pinned = host.buffer(BYTES); DeviceBuffer device = pool.buffer(BYTES)) {
            for (int round = 0; round < ROUNDS; round++) {
                DoubleSupplier rate = stopwatch();
                pinned.copyFrom(device).await();
                rates.out[round] = rate.getAsDouble();
                rate = stopwatch();
                device.copyFrom(pinned).await();
                rates.back[round] = rate.getAsDouble();
            }
        }
        return rates;
    }

    private static Rates spill(GpuPool pool, GpuStream stream, long size, long hostBytes, Path directory) {
        Rates rates = new Rates();
        try (SpillStore store = SpillStore.create(pool, hostBytes, directory)) {
            List<Spillable> idle = fill(pool, stream, size).stream().map(store::add).toList();
            for (int round = 0; round < ROUNDS; round++) {
                DoubleSupplier rate = stopwatch();
                List<DeviceBuffer> newcomers = fill(pool, stream, size);
                rates.out[round] = rate.getAsDouble();
                if (store.hostBytes() != hostBytes || store.diskBytes() != BYTES - hostBytes) {
                    throw new IllegalStateException("not every buffer went where it should");
                }
                newcomers.forEach(DeviceBuffer::close);
                rate = stopwatch();
                idle.forEach(spillable -> spillable.acquire().close());
                rates.back[round] = rate.getAsDouble();
            }
        }
        return rates;
    }

    private static List<DeviceBuffer> fill(GpuPool pool, GpuStream stream, long size) {
        return LongStream.range(0, BYTES / size).mapToObj(i -> pool.buffer(size, stream)).toList();
    }

    private static DoubleSupplier stopwatch() {
        long start = System.nanoTime();
        return () -> {
            CudaStream.waitForAll();
            return (double) BYTES / (System.nanoTime() - start);
        };
    }

    private static void print(String name, Rates rates, Rates pinned) {
        Tables.row(name, List.of(Tables.number("%.1f", median(rates.out)),
                Tables.number("%.0f%%", 100 * median(rates.out) / median(pinned.out)),
                Tables.number("%.1f", rates.out[0]), Tables.number("%.1f", median(rates.back))));
    }

    private static double median(double[] values) {
        return Arrays.stream(values).sorted().toArray()[values.length / 2];
    }
}
