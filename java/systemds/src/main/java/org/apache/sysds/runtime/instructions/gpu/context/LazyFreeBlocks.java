package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.jcuda.internal.Fields;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import jcuda.Pointer;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaError;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.runtime.lineage.LineageCache;
import org.apache.sysds.runtime.lineage.LineageCacheConfig.ReuseCacheType;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** What blocks hold when they are handed out, and who frees them. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeBlocks {
    /** Both precisions read a run of this byte as NaN. */
    private static final int POISON = 0xFF;

    private LazyFreeBlocks() {}

    static Pointer zeroed(Pointer block, long size, boolean cleared) {
        return filled(block, size, cleared, 0);
    }

    static Pointer poisoned(Pointer block, long size, boolean cleared) {
        return filled(block, size, cleared, POISON);
    }

    private static Pointer filled(Pointer block, long size, boolean cleared, int value) {
        if (!cleared) {
            JCuda.cudaMemset(block, value, size);
        }
        return block;
    }

    /** Stands in for {@code cudaMalloc}. All of the engine's work is on one stream, so no wait is lost. */
    public static int allocateWorkspace(Pointer workspace, long size) {
        Fields.fill(workspace, Fields.handle(currentContext().allocate(null, size, false)));
        return cudaError.cudaSuccess;
    }

    /** Stands in for {@code cudaFree}. */
    public static int freeWorkspace(Pointer workspace) {
        free(currentContext(), workspace);
        return cudaError.cudaSuccess;
    }

    static void free(GPUContext context, @Nullable Pointer block) {
        if (isBlock(block)) {
            context.cudaFreeHelper(null, block, DMLScript.EAGER_CUDA_FREE);
        }
    }

    /** All three blocks of a sparse matrix, where the engine lists one and so frees the others too early. */
    static Set<Pointer> heldBy(GPUObject matrix) {
        Set<Pointer> blocks = new HashSet<>();
        blocks.add(matrix.jcudaDenseMatrixPtr);
        CSRPointer sparse = matrix.getJcudaSparseMatrixPtr();
        if (sparse != null) {
            blocks.add(sparse.rowPtr);
            blocks.add(sparse.colInd);
            blocks.add(sparse.val);
        }
        blocks.removeIf(block -> !isBlock(block));
        return blocks;
    }

    /** Detaches the matrices whose blocks the manager is about to free, so that the next script uploads them anew. */
    static void forgetTemporaries(GPUMemoryManager manager) {
        for (GPUObject matrix : List.copyOf(manager.matrixMemoryManager.gpuObjects)) {
            if (matrix.isLocked() || !matrix.isDirty()) {
                matrix.clearGPUObject();
            }
        }
        // The lineage cache's blocks are freed too, and it cannot be told to forget just those.
        if (!ReuseCacheType.isNone()) {
            LineageCache.resetCache();
        }
    }

    private static boolean isBlock(@Nullable Pointer pointer) {
        return pointer != null && Fields.handle(pointer) != 0;
    }

    private static GPUContext currentContext() {
        int device = GPUContext.cudaGetDevice();
        for (GPUContext context : GPUContextPool.pool) {
            if (context.getDeviceNum() == device) {
                return context;
            }
        }
        throw new IllegalStateException("SystemDS has no context on GPU " + device + ", which is the current one");
    }
}
