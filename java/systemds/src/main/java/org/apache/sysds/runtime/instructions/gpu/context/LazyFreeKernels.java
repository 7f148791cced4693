package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.systemds.internal.Ptx;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import jcuda.driver.CUfunction;
import jcuda.driver.CUmodule;
import jcuda.driver.CUresult;
import jcuda.driver.JCudaDriver;
import org.jspecify.annotations.NullMarked;

/** Loading and launching the engine's own kernels. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeKernels {
    private LazyFreeKernels() {}

    /** Stands in for {@code getResourceAsStream}. */
    static InputStream source(Class<?> engine, String file) throws IOException {
        try (InputStream in = engine.getResourceAsStream(file)) {
            String mended = Ptx.mend(new String(in.readAllBytes(), StandardCharsets.ISO_8859_1));
            return new ByteArrayInputStream(mended.getBytes(StandardCharsets.ISO_8859_1));
        }
    }

    /** Stands in for {@code cuModuleGetFunction}. A context, and so its table, serves one thread at a time. */
    static int lookUp(CUfunction function, CUmodule module, String name, Map<String, CUfunction> table) {
        int result = JCudaDriver.cuModuleGetFunction(function, module, name);
        if (result == CUresult.CUDA_SUCCESS) {
            table.put(name, function);
        }
        return result;
    }

    /**
     * The most blocks for the first pass of a reduction. The second pass works in place, which is safe only if one
     * block can do all of it, and a block's threads take two values each.
     */
    public static int reductionBlocks(GPUContext context) {
        return 2 * context.getMaxThreadsPerBlock();
    }
}
