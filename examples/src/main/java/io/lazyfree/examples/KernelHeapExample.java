package io.lazyfree.examples;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.KernelHeap;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import jcuda.driver.CUmodule;

/** One kernel builds arrays of unknown length in a kernel heap, and another reads and frees them. */
public final class KernelHeapExample {
    private static final int NUMBERS = 102_400;

    private KernelHeapExample() {}

    /**
     * Runs the kernels of {@code collatz.cu} on GPU 0, and checks their results.
     *
     * @param args none to compile with NVRTC, or {@code --nvcc} to compile with that
     * @throws IOException if the kernels cannot be read or compiled
     * @throws InterruptedException if the wait for nvcc is interrupted
     */
    public static void main(String[] args) throws IOException, InterruptedException {
        try (GpuPool pool = GpuPool.onDevice(0);
                KernelHeap heap = KernelHeap.create(pool, 512 << 20);
                DeviceBuffer sequences = pool.buffer(NUMBERS * Long.BYTES);
                DeviceBuffer sums = pool.buffer(NUMBERS * Long.BYTES)) {
            CUmodule module = Kernels.load("collatz.cu", args);

            launch(module, "build", heap.handle(), sequences.address());
            System.out.println("built: " + heap.stats());
            launch(module, "sum", heap.handle(), sequences.address(), sums.address());
            System.out.println("freed: " + heap.stats());

            ByteBuffer results = ByteBuffer.allocate(NUMBERS * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
            sums.copyTo(results.array());
            for (int number = 1; number <= NUMBERS; number++) {
                if (results.getLong() != collatzSum(number)) {
                    throw new IllegalStateException("the sum for " + number + " is wrong");
                }
            }
            System.out.println(NUMBERS + " sums are right on " + pool.device().name());
        }
    }

    /** A heap's handle is passed like a device address: as one 64-bit value. */
    private static void launch(CUmodule module, String name, long... arguments) {
        Kernels.launch(Kernels.function(module, name), NUMBERS, null, arguments);
    }

    private static long collatzSum(long start) {
        long sum = 1;
        for (long n = start; n != 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) {
            sum += n;
        }
        return sum;
    }
}
