package io.lazyfree.onnxruntime;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.lazyfree.GpuPool;
import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.internal.adapters.SharedPools;
import io.lazyfree.onnxruntime.internal.OnnxAdapter;
import java.util.HashMap;
import java.util.Map;

/**
 * Makes ONNX Runtime's sessions take their GPU memory from lazyfree, in place of an arena each.
 *
 * <pre>{@code
 * LazyFreeOnnx.install(pool);        // once
 * options.addCUDA(0);
 * LazyFreeOnnx.configure(options);   // for each session
 * OrtSession session = OrtEnvironment.getEnvironment().createSession("model.onnx", options);
 * }</pre>
 *
 * <p>Their weights and tensors then share the pool's limit, counters and spill handlers with everything else in it,
 * under the tag {@code ONNX Runtime}. A run that finds no room throws an {@link OrtException} with the pool's report.
 */
public final class LazyFreeOnnx {
    private static final Map<Integer, GpuPool> INSTALLED = new HashMap<>();

    private LazyFreeOnnx() {}

    /**
     * Gives the process's {@link OrtEnvironment} a pool for each GPU. This creates the environment if there is none, so
     * if yours needs options, create it first.
     *
     * <p>Existing sessions keep the memory that they have. Installing the same pool again does nothing. Close a pool's
     * sessions before you close the pool. You can then install another pool for that GPU.
     *
     * @param pools one for each GPU that sessions are to use, in any order
     * @throws IllegalArgumentException if there is no pool, two are on one GPU, or one is simulated
     * @throws IllegalStateException if a pool is closed, or its GPU has another that is open
     * @throws UnsupportedOperationException if ONNX Runtime is older than 1.23, or the adapter cannot be loaded on
     *     this system
     */
    public static synchronized void install(GpuPool... pools) {
        AdapterPools checked = AdapterPools.ofRealGpus("ONNX Runtime", pools);
        for (GpuPool pool : pools) {
            GpuPool earlier = INSTALLED.getOrDefault(pool.device().ordinal(), pool);
            if (earlier != pool && !earlier.isClosed()) {
                throw new IllegalStateException("ONNX Runtime already allocates from the pool " + earlier.name()
                        + " on GPU " + pool.device().ordinal());
            }
        }
        if (!INSTALLED.values().containsAll(checked.given())) {
            OnnxAdapter.install(OrtEnvironment.getEnvironment(), checked);
            checked.given().forEach(pool -> INSTALLED.put(pool.device().ordinal(), pool));
        }
    }

    /**
     * Makes the sessions that are created with these options use the pools. The provider's options for its arena, such
     * as {@code gpu_mem_limit}, then have no effect.
     *
     * @param options those of a session, to which a GPU provider is added before or after this call
     * @throws IllegalStateException if no pool has been installed, and the agent is not running
     * @throws OrtException if ONNX Runtime refuses the setting
     */
    public static synchronized void configure(OrtSession.SessionOptions options) throws OrtException {
        if (INSTALLED.isEmpty() && SharedPools.current().isEmpty()) {
            throw new IllegalStateException("call LazyFreeOnnx.install(pool) first");
        }
        if (!"1".equals(options.getConfigEntries().get(OnnxAdapter.USE_ENVIRONMENT_ALLOCATORS))) {
            options.addConfigEntry(OnnxAdapter.USE_ENVIRONMENT_ALLOCATORS, "1");
        }
    }
}
