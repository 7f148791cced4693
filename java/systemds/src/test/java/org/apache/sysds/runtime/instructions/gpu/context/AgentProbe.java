package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuPool;
import io.lazyfree.systemds.internal.AgentOptions;
import io.lazyfree.systemds.internal.Reports;
import java.util.List;
import jcuda.Pointer;
import jcuda.runtime.JCuda;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.utils.Statistics;

/** Prints whose classes a JVM's SystemDS ended up with. */
public final class AgentProbe {
    private AgentProbe() {}

    public static void main(String[] args) throws ClassNotFoundException {
        for (String patched : System.getProperty("verify", "java.lang.Object").split(",")) {
            // Beans the methods links the class, and so verifies it.
            Class.forName(patched, false, AgentProbe.class.getClassLoader()).getDeclaredMethods();
        }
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
        /** How a new block is filled, and then the same block from the cache. */
        static List<Integer> fills(GPUMemoryManager manager, long size, boolean initialize) {
            JCuda.FILLS.clear();
            manager.free("op", manager.malloc("op", size, initialize), false);
            manager.free("op", manager.malloc("op", size, initialize), false);
            return JCuda.FILLS;
        }

        static void show(GPUMemoryManager manager) {
            try (GpuPool pool = GpuPool.builder().simulated(1L << 30).build()) {
                pool.free(pool.allocate(8));
                Engine.set(manager, "allocator",
                        new LazyFreeAllocator(pool, manager.lazyCudaFreeMemoryManager, AgentOptions.current()));
                System.out.println("cleared: " + fills(manager, 16, true));
                System.out.println("uncleared: " + fills(manager, 24, false));
                manager.clearTemporaryMemory();
                System.out.println("reserved after the script: " + pool.stats().reservedBytes());
                // The first manager's cache holds made-up pointers, which an eviction would free.
                GPUMemoryManager second = Engine.manager("unified_memory");
                Engine.set(second, "allocator",
                        new LazyFreeAllocator(pool, second.lazyCudaFreeMemoryManager, AgentOptions.current()));
                try {
                    second.malloc("op", 2L << 30, false);
                } catch (DMLRuntimeException e) {
                    System.out.println("when the engine gives up: " + pool.stats().failures() + " failure, "
                            + e.getSuppressed()[0].getClass().getSimpleName());
                }
            }
            Reports.add(() -> "our lines");
            System.out.println("statistics end with ours: " + Statistics.display(1).endsWith("our lines"));
        }
    }
}
