package io.lazyfree.benchmarks;

import jcuda.Pointer;
import org.apache.sysds.runtime.instructions.gpu.context.GPULazyCudaFreeMemoryManager;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/** Like {@link CacheBenchmark}, for SystemDS's class: the stock one, or ours when the agent is loaded. */
@State(Scope.Thread)
public class SystemDsBenchmark {
    private final GPULazyCudaFreeMemoryManager manager = new GPULazyCudaFreeMemoryManager(null);
    private final Sizes sizes = new Sizes();

    @Setup
    public void fill() {
        for (int i = 0; i < Sizes.COUNT; i++) {
            long size = sizes.next();
            manager.add(size, new Pointer(Sizes.addressFor(size)) {}.withByteOffset(0));
        }
    }

    @Benchmark
    public void exact() {
        long size = sizes.next();
        manager.add(size, manager.getRmvarPointer("op", size));
    }

    @Benchmark
    public void minSize() {
        long size = sizes.next();
        manager.add(size, manager.getRmvarPointerMinSize("op", size - 1));
    }
}
