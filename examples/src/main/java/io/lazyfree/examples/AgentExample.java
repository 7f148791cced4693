package io.lazyfree.examples;

import java.util.Random;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.JCudaDriver;

/** A JCuda program that knows nothing of lazyfree. Under the agent, its blocks come from a pool. */
public final class AgentExample {
    private static final int BLOCKS = 1000;

    private AgentExample() {}

    /**
     * Allocates and frees blocks of random sizes on GPU 0, and prints how much memory the driver reports.
     *
     * @param args none
     */
    public static void main(String[] args) {
        JCudaDriver.setExceptionsEnabled(true);
        JCudaDriver.cuInit(0);
        CUdevice device = new CUdevice();
        CUcontext context = new CUcontext();
        JCudaDriver.cuDeviceGet(device, 0);
        JCudaDriver.cuDevicePrimaryCtxRetain(context, device);
        JCudaDriver.cuCtxPushCurrent(context);

        Random sizes = new Random(1);
        for (int i = 0; i < BLOCKS; i++) {
            CUdeviceptr block = new CUdeviceptr();
            JCudaDriver.cuMemAlloc(block, 1 + sizes.nextInt(16 << 20));
            JCudaDriver.cuMemFree(block);
        }

        long[] free = new long[1];
        long[] total = new long[1];
        JCudaDriver.cuMemGetInfo(free, total);
        System.out.printf("%d blocks came and went; %d of %d MiB are free%n", BLOCKS, free[0] >> 20, total[0] >> 20);
    }
}
