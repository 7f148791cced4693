package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.Arrays;
import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;
import jcuda.Pointer;
import jcuda.Sizeof;
import org.apache.sysds.runtime.compress.CompressedMatrixBlock;
import org.apache.sysds.runtime.controlprogram.caching.CacheBlock;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.data.DenseBlock;
import org.apache.sysds.runtime.data.SparseBlock;
import org.apache.sysds.runtime.data.SparseBlockCSR;
import org.apache.sysds.runtime.instructions.cp.Data;
import org.apache.sysds.runtime.matrix.data.CudaSupportFunctions;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** Copies of a matrix between the host and the GPU. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeTransfers {
    /** The engine counts the bytes of floats on the host in an {@code int}. */
    private static final int MOST_FLOATS = 1 << 28;

    /** On the CPU these choose their result's format without thought of CSR, and so more often the dense one. */
    private static final Set<String> IGNORE_CSR = Set.of("r'", "rshape", "append", "+*", "-*", "bias_add");
    private static final Set<Data> WITHOUT_CSR =
            Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

    private LazyFreeTransfers() {}

    /** Notes what the GPU is about to compute, for the choice of its format on the host. */
    static void expect(@Nullable Data result, String opcode) {
        if (result != null && IGNORE_CSR.contains(opcode)) {
            WITHOUT_CSR.add(result);
        }
    }

    /** Stands in for {@code acquireRead}. It never changes the host's block, which others may be reading. */
    static CacheBlock<?> toUpload(MatrixObject matrix) {
        MatrixBlock block = CompressedMatrixBlock.getUncompressed(matrix.acquireRead(), "upload to the GPU");
        int rows = block.getNumRows();
        int columns = block.getNumColumns();
        if (block.isInSparseFormat()) {
            SparseBlock sparse = block.getSparseBlock();
            long stored = sparse == null ? 0 : sparse.size();
            if (stored == 0) {
                return new MatrixBlock(rows, columns, true);
            }
            return new MatrixBlock(rows, columns, stored,
                    sparse instanceof SparseBlockCSR ? sparse : new SparseBlockCSR(sparse));
        }
        double[] values = firstArray(block);
        // The engine copies the whole array, which is longer than the matrix if it was reused or cut short.
        if (values != null && values.length > block.getLength()) {
            return new MatrixBlock(rows, columns, Arrays.copyOf(values, (int) block.getLength()));
        }
        return block;
    }

    /** Stands in for {@code getDenseBlockValues}, which refuses the several arrays of a matrix with 2^31 cells. */
    static double @Nullable [] firstArray(MatrixBlock block) {
        return block.getDenseBlock() == null ? null : block.getDenseBlock().valuesAt(0);
    }

    /** Stands in for {@code getDenseBlockValues} in a download. The engine goes on to fill the first array. */
    static double[] downloadOtherArrays(
            MatrixBlock block, GPUObject source, @Nullable String opcode, boolean evicting) {
        DenseBlock dense = block.getDenseBlock();
        for (int array = 1; array < dense.numBlocks(); array++) {
            downloadLocked(LibMatrixCUDA.cudaSupportFunctions, source.getGPUContext(), startOf(array, dense, source),
                    dense.valuesAt(array), opcode, evicting, source);
        }
        return dense.valuesAt(0);
    }

    private static void uploadOtherArrays(GPUObject target, @Nullable String opcode) {
        MatrixBlock block = CompressedMatrixBlock.getUncompressed(target.mat.acquireReadAndRelease(), "upload");
        DenseBlock dense = block.getDenseBlock();
        for (int array = 1; dense != null && array < dense.numBlocks(); array++) {
            double[] values = dense.valuesAt(array);
            LibMatrixCUDA.cudaSupportFunctions.hostToDevice(target.getGPUContext(),
                    values.length == dense.size(array) ? values : Arrays.copyOf(values, dense.size(array)),
                    startOf(array, dense, target), opcode);
        }
    }

    private static Pointer startOf(int array, DenseBlock dense, GPUObject copy) {
        return copy.getDensePointer().withByteOffset((long) array * dense.size(0) * LibMatrixCUDA.sizeOfDataType);
    }

    /** Stands in for {@code isEligibleForBuffering}. */
    static boolean fitsShadowBuffer(ShadowBuffer buffer, boolean evicting, boolean freeing) {
        return LazyFreeShapes.cells(buffer.gpuObj.mat) <= MOST_FLOATS
                && buffer.isEligibleForBuffering(evicting, freeing);
    }

    /**
     * Stands in for {@code acquireModify}. cuSPARSE keeps cells that have become zero, and the CPU counts them. The
     * block gets the format that the CPU would have given it, because that decides which zeros the CPU skips.
     */
    static CacheBlock<?> downloaded(MatrixObject matrix, CacheBlock<?> data, GPUObject source) {
        MatrixBlock block = (MatrixBlock) data;
        if (block.getSparseBlock() instanceof SparseBlockCSR sparse) {
            sparse.compact();
            block.setNonZeros(sparse.size());
        }
        block.examSparsity(!WITHOUT_CSR.contains(matrix));
        // The engine forgets this for an empty matrix, and would then download it again while it is being read.
        source.setDirty(false);
        return matrix.acquireModify(block);
    }

    /** Stands in for {@code copyFromHostToDevice}. To find room for the copy, the engine evicts what is not locked. */
    static void uploadLocked(GPUObject target, @Nullable String opcode) {
        target.addReadLock();
        try {
            target.copyFromHostToDevice(opcode);
            if (!target.isSparse() && LazyFreeShapes.cells(target.mat) >= LazyFreeShapes.MOST_CELLS) {
                uploadOtherArrays(target, opcode);
            }
        } finally {
            target.releaseReadLock();
        }
    }

    /** Stands in for {@code deviceToHost}, which in single precision needs room for the doubles. */
    static void downloadLocked(CudaSupportFunctions functions, GPUContext context, Pointer from, double[] to,
            @Nullable String opcode, boolean evicting, GPUObject source) {
        source.addReadLock();
        try {
            if (LibMatrixCUDA.sizeOfDataType == Sizeof.DOUBLE || to.length <= MOST_FLOATS) {
                functions.deviceToHost(context, from, to, opcode, evicting);
                return;
            }
            for (long done = 0; done < to.length; done += MOST_FLOATS) {
                double[] part = new double[(int) Math.min(to.length - done, MOST_FLOATS)];
                functions.deviceToHost(context, from.withByteOffset(done * Sizeof.FLOAT), part, opcode, evicting);
                System.arraycopy(part, 0, to, (int) done, part.length);
            }
        } finally {
            source.releaseReadLock();
        }
    }

    /** Stands in for {@code acquireModify}. A block whose non-zeros were never counted passes for empty. */
    static CacheBlock<?> counted(MatrixObject matrix, CacheBlock<?> data) {
        MatrixBlock block = (MatrixBlock) data;
        block.recomputeNonZeros();
        block.examSparsity(!WITHOUT_CSR.contains(matrix));
        return matrix.acquireModify(block);
    }
}
