package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.systemds.internal.Magnitudes;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.stream.IntStream;
import jcuda.Pointer;
import jcuda.Sizeof;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaMemcpyKind;
import org.apache.sysds.runtime.compress.CompressedMatrixBlock;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.data.DenseBlock;
import org.apache.sysds.runtime.data.SparseBlock;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.jspecify.annotations.NullMarked;

/** What is known of each matrix's values. The engine makes a new object for each result, so none of it goes stale. */
@NullMarked
final class LazyFreeMagnitudes {
    private static final Map<MatrixObject, Magnitudes> KNOWN = Collections.synchronizedMap(new WeakHashMap<>());
    private static final int THREADS = 256;
    private static final int MOST_BLOCKS = 1024;
    /** One thread takes about 0.1 s for these. Many threads that begin in code not yet compiled take as long. */
    private static final long CELLS_FOR_PARALLEL_SCAN = 1 << 26;

    private LazyFreeMagnitudes() {}

    static Magnitudes known(MatrixObject matrix) {
        return KNOWN.getOrDefault(matrix, Magnitudes.UNKNOWN);
    }

    static void remember(MatrixObject matrix, Magnitudes bounds) {
        KNOWN.put(matrix, bounds);
    }

    /** Looks at the values where they are, once. On the GPU that waits for the work which computes them. */
    static void measure(GPUContext context, MatrixObject matrix) {
        if (!known(matrix).measured()) {
            GPUObject copy = matrix.getGPUObject(context);
            remember(matrix, copy != null && copy.isAllocated() ? onGpu(context, copy) : onHost(matrix));
        }
    }

    private static Magnitudes onHost(MatrixObject matrix) {
        MatrixBlock block = CompressedMatrixBlock.getUncompressed(matrix.acquireReadAndRelease(), "upload to the GPU");
        if (block.isEmptyBlock(false)) {
            return Magnitudes.of(0);
        }
        IntStream rows = IntStream.range(0, block.getNumRows());
        return (block.getLength() < CELLS_FOR_PARALLEL_SCAN ? rows : rows.parallel())
                .mapToObj(row -> inRow(block, row)).reduce(Magnitudes::and).orElseThrow();
    }

    private static Magnitudes inRow(MatrixBlock block, int row) {
        if (!block.isInSparseFormat()) {
            DenseBlock dense = block.getDenseBlock();
            return Magnitudes.of(dense.values(row), dense.pos(row), block.getNumColumns());
        }
        SparseBlock sparse = block.getSparseBlock();
        if (sparse.isEmpty(row)) {
            return Magnitudes.of(0);
        }
        Magnitudes stored = Magnitudes.of(sparse.values(row), sparse.pos(row), sparse.size(row));
        return sparse.size(row) < block.getNumColumns() ? stored.and(Magnitudes.of(0)) : stored;
    }

    private static Magnitudes onGpu(GPUContext context, GPUObject copy) {
        CSRPointer sparse = copy.getJcudaSparseMatrixPtr();
        if (sparse != null && sparse.nnz == 0) {
            return Magnitudes.of(0);
        }
        long cells = LazyFreeShapes.cells(copy.mat);
        // To find room for the answer, the engine evicts what is not locked.
        copy.addReadLock();
        try {
            if (sparse == null) {
                return scan(context, copy.getDensePointer(), cells);
            }
            Magnitudes stored = scan(context, sparse.val, sparse.nnz);
            return sparse.nnz < cells ? stored.and(Magnitudes.of(0)) : stored;
        } finally {
            copy.releaseReadLock();
        }
    }

    private static Magnitudes scan(GPUContext context, Pointer values, long count) {
        long[] bits = new long[2];
        long bytes = (long) bits.length * Sizeof.LONG;
        Pointer answer = context.allocate(null, bytes, true);
        try {
            ExecutionConfig grid = new ExecutionConfig((int) Math.min(count / THREADS + 1, MOST_BLOCKS), THREADS);
            context.getKernels().launchKernel("magnitudes", grid, values, count, answer);
            JCuda.cudaMemcpy(Pointer.to(bits), answer, bytes, cudaMemcpyKind.cudaMemcpyDeviceToHost);
        } finally {
            LazyFreeBlocks.free(context, answer);
        }
        return Magnitudes.ofBits(~bits[0], bits[1]);
    }
}
