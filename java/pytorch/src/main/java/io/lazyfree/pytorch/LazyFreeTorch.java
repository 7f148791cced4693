package io.lazyfree.pytorch;

import io.lazyfree.GpuPool;
import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.pytorch.internal.TorchAdapter;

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
     * Installs pools for the rest of the process's life. A call that throws changes nothing. Several pools need
     * peer access, because libtorch's kernels read across GPUs.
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
        TorchAdapter.install(AdapterPools.ofRealGpus("libtorch", pools));
    }
}
