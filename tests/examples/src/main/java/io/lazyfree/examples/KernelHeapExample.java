package io.lazyfree.examples;

import static jcuda.driver.JCudaDriver.cuCtxSetCurrent;
import static jcuda.driver.JCudaDriver.cuDeviceGet;
import static jcuda.driver.JCudaDriver.cuDevicePrimaryCtxRetain;
import static jcuda.driver.JCudaDriver.cuLaunchKernel;
import static jcuda.driver.JCudaDriver.cuModuleGetFunction;
import static jcuda.driver.JCudaDriver.cuModuleLoadData;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.KernelHeap;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUfunction;
import jcuda.driver.CUmodule;
import jcuda.driver.JCudaDriver;

/** One kernel builds arrays of unknown length in a kernel heap, and another reads and frees them. */
public final class KernelHeapExample {
    private static final int BLOCKS = 400;
    private static final int THREADS_PER_BLOCK = 256;
    private static final int NUMBERS = BLOCKS * THREADS_PER_BLOCK;

    private KernelHeapExample() {}

    /**
     * Runs the kernels of {@code collatz.cu} on GPU 0, and checks their results.
     *
     * @param args none to compile with NVRTC, or {@code --nvcc} to compile with that
     * @throws IOException if the kernels cannot be read or compiled
     * @throws InterruptedException if the wait for nvcc is interrupted
     */
    public static void main(String[] args) throws IOException, InterruptedException {
        boolean useNvcc = List.of(args).equals(List.of("--nvcc"));
        if (args.length > 0 && !useNvcc) {
            throw new IllegalArgumentException("the only option is --nvcc, but got " + List.of(args));
        }
        try (GpuPool pool = GpuPool.onDevice(0);
                KernelHeap heap = KernelHeap.create(pool, 512 << 20);
                DeviceBuffer sequences = pool.buffer(NUMBERS * Long.BYTES);
                DeviceBuffer sums = pool.buffer(NUMBERS * Long.BYTES)) {
            enterPrimaryContext();
            CUmodule module = new CUmodule();
            cuModuleLoadData(module, useNvcc ? Kernels.withNvcc("collatz.cu") : Kernels.withNvrtc("collatz.cu"));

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

    /** A pool's memory belongs to its device's primary context, so the kernels run there. */
    private static void enterPrimaryContext() {
        JCudaDriver.setExceptionsEnabled(true);
        CUdevice device = new CUdevice();
        CUcontext context = new CUcontext();
        cuDeviceGet(device, 0);
        cuDevicePrimaryCtxRetain(context, device);
        cuCtxSetCurrent(context);
    }

    /** A heap's handle is passed like a device address: as one 64-bit value. */
    private static void launch(CUmodule module, String name, long... arguments) {
        CUfunction kernel = new CUfunction();
        cuModuleGetFunction(kernel, module, name);
        Pointer[] values = Arrays.stream(arguments).mapToObj(it -> Pointer.to(new long[] {it})).toArray(Pointer[]::new);
        cuLaunchKernel(kernel, BLOCKS, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, null, Pointer.to(values), null);
    }

    private static long collatzSum(long start) {
        long sum = 1;
        for (long n = start; n != 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) {
            sum += n;
        }
        return sum;
    }
}
