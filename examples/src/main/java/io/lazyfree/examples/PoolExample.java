package io.lazyfree.examples;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.PoolStats;
import java.util.Arrays;
import java.util.Random;

/** Copies numbers to the device and back, and shows that freed memory is used again. */
public final class PoolExample {
    private PoolExample() {}

    /**
     * Prints the numbers that came back, and the pool's counters.
     *
     * @param args none for GPU 0, or {@code --simulated} for no GPU
     */
    public static void main(String[] args) {
        try (GpuPool pool = Devices.builder(args).limit(256L << 20).build()) {
            float[] back = new float[3];
            try (DeviceBuffer buffer = pool.buffer(back.length * Float.BYTES)) {
                buffer.copyFrom(new float[] {1, 2, 3});
                // A kernel would get buffer.address() here.
                buffer.copyTo(back);
            }
            System.out.println(Arrays.toString(back) + " came back from " + pool.device().name());

            Random sizes = new Random(1);
            for (int i = 0; i < 1000; i++) {
                long address = pool.allocate(1 + sizes.nextInt(16 << 20));
                pool.free(address);
            }
            PoolStats stats = pool.stats();
            System.out.printf("%d of %d allocations reused memory, and the pool took %d MiB%n",
                    stats.reuses(), stats.allocations(), stats.peakReservedBytes() >> 20);
        }
    }
}
