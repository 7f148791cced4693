package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuPool;
import io.lazyfree.systemds.internal.AgentOptions;
import io.lazyfree.systemds.internal.Reports;
import jcuda.Pointer;
import org.apache.sysds.utils.Statistics;

/** Prints whose classes a JVM's SystemDS ended up with. */
public final class AgentProbe {
    private AgentProbe() {}

    public static void main(String[] args) {
        GPUMemoryManager manager = Engine.manager("unified_memory");
        System.out.println("unified: " + manager.allocator.getClass().getSimpleName());
        for (long address : new long[] {0x100, 0x200}) {
            manager.lazyCudaFreeMemoryManager.add(8, new Pointer(address) {}.withByteOffset(0));
        }
        boolean ours = manager.lazyCudaFreeMemoryManager.getNumPointers() == 2;
        System.out.println("cache: " + (ours ? "ours" : "stock"));
        try {
            boolean stock = Engine.manager("cuda").allocator instanceof CudaMemoryAllocator;
            System.out.println("allocator: " + (stock ? "stock" : "ours"));
        } catch (GpuDriverException noGpu) {
            System.out.println("allocator: ours");
        }
        if (ours) {
            Hooks.show(manager);
        }
    }

    /** Apart, so that it is linked only when our classes are there. */
    private static final class Hooks {
        /** What a block holds that held a 7 before. The engine's own cudaMemset does nothing here. */
        static byte firstByte(GPUMemoryManager manager, GpuPool pool, boolean initialize) {
            byte[] bytes = {7};
            try (DeviceBuffer dirt = pool.buffer(1)) {
                dirt.copyFrom(bytes);
            }
            manager.free("op", manager.malloc("op", 1, initialize), true);
            try (DeviceBuffer sameBlock = pool.buffer(1)) {
                sameBlock.copyTo(bytes);
            }
            return bytes[0];
        }

        static void show(GPUMemoryManager manager) {
            try (GpuPool pool = GpuPool.builder().simulated(1L << 30).build()) {
                pool.free(pool.allocate(8));
                Engine.set(manager, "allocator",
                        new LazyFreeAllocator(pool, manager.lazyCudaFreeMemoryManager, AgentOptions.current()));
                for (boolean initialize : new boolean[] {true, false}) {
                    byte left = firstByte(manager, pool, initialize);
                    System.out.println("initialize " + initialize + " leaves " + left);
                }
                manager.clearTemporaryMemory();
                System.out.println("reserved after the script: " + pool.stats().reservedBytes());
            }
            Reports.add(() -> "our lines");
            System.out.println("statistics end with ours: " + Statistics.display(1).endsWith("our lines"));
        }
    }
}
