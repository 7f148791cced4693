package io.lazyfree.pytorch;

import io.lazyfree.GpuPool;
import java.util.Arrays;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Makes libtorch take its GPU memory from lazyfree, in place of a cache of its own.
 *
 * <pre>{@code
 * Engine.getEngine("PyTorch");   // DJL loads libtorch; with JavaCPP, Loader.load(torch_cuda.class)
 * LazyFreeTorch.install(pool);   // before the first tensor or model goes to a GPU
 * }</pre>
 *
 * <p>Tensors then share the pool's limit, counters and spill handlers with everything else in it, under the tag
 * {@code PyTorch}.
 */
public final class LazyFreeTorch {
    private LazyFreeTorch() {}

    /**
     * Installs pools for the rest of the process's life. A call that throws changes nothing.
     *
     * <p>No other thread may be using libtorch on a GPU during the call. Once a pool is closed, its tensors can only
     * be freed, and allocating on its GPU throws the framework's exception.
     *
     * @param pools one for each GPU that libtorch is to use, in any order
     * @throws IllegalArgumentException if there is no pool, two are on one GPU, or one is simulated
     * @throws IllegalStateException if libtorch is not loaded yet, has used a GPU already, or has been given an
     *     allocator; or if a pool is closed
     * @throws UnsupportedOperationException if libtorch is for the CPU only or of an unknown version, or the adapter
     *     cannot be loaded on this system
     */
    public static void install(GpuPool... pools) {
        @Nullable GpuPool[] byOrdinal = byOrdinal(pools);
        for (GpuPool pool : pools) {
            if (pool.device().driverVersion() == 0) {
                throw new IllegalArgumentException("libtorch cannot use the memory of a simulated device");
            }
        }
        Adapter.install(byOrdinal);
    }

    private static @Nullable GpuPool[] byOrdinal(GpuPool[] pools) {
        if (Objects.requireNonNull(pools, "pools").length == 0) {
            throw new IllegalArgumentException("give a pool for each GPU that libtorch is to use");
        }
        @Nullable GpuPool[] byOrdinal = {};
        for (GpuPool pool : pools) {
            int ordinal = Objects.requireNonNull(pool, "pool").device().ordinal();
            byOrdinal = Arrays.copyOf(byOrdinal, Math.max(byOrdinal.length, ordinal + 1));
            if (byOrdinal[ordinal] != null) {
                throw new IllegalArgumentException("two of the pools are on GPU " + ordinal);
            }
            byOrdinal[ordinal] = pool;
        }
        return byOrdinal;
    }
}
