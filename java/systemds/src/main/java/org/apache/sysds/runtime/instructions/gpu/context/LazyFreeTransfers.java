package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.Arrays;
import jcuda.Pointer;
import org.apache.sysds.runtime.compress.CompressedMatrixBlock;
import org.apache.sysds.runtime.controlprogram.caching.CacheBlock;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.data.SparseBlock;
import org.apache.sysds.runtime.data.SparseBlockCSR;
import org.apache.sysds.runtime.matrix.data.CudaSupportFunctions;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** Copies of a matrix between the host and the GPU. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeTransfers {
    private LazyFreeTransfers() {}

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
        double[] values = block.getDenseBlockValues();
        // The engine copies the whole array, which is longer than the matrix if it was reused or cut short.
        if (values != null && values.length > block.getLength()) {
            return new MatrixBlock(rows, columns, Arrays.copyOf(values, (int) block.getLength()));
        }
        return block;
    }

    /** Stands in for {@code acquireModify}. cuSPARSE keeps cells that have become zero, and the CPU counts them. */
    static CacheBlock<?> downloaded(MatrixObject matrix, CacheBlock<?> data, GPUObject source) {
        MatrixBlock block = (MatrixBlock) data;
        if (block.getSparseBlock() instanceof SparseBlockCSR sparse) {
            sparse.compact();
            block.setNonZeros(sparse.size());
            block.examSparsity();
        }
        // The engine forgets this for an empty matrix, and would then download it again while it is being read.
        source.setDirty(false);
        return matrix.acquireModify(block);
    }

    /** Stands in for {@code copyFromHostToDevice}. To find room for the copy, the engine evicts what is not locked. */
    static void uploadLocked(GPUObject target, @Nullable String opcode) {
        target.addReadLock();
        try {
            target.copyFromHostToDevice(opcode);
        } finally {
            target.releaseReadLock();
        }
    }

    /** Stands in for {@code deviceToHost}, which in single precision needs room for the doubles. */
    static void downloadLocked(CudaSupportFunctions functions, GPUContext context, Pointer from, double[] to,
            @Nullable String opcode, boolean evicting, GPUObject source) {
        source.addReadLock();
        try {
            functions.deviceToHost(context, from, to, opcode, evicting);
        } finally {
            source.releaseReadLock();
        }
    }

    /** Stands in for {@code acquireModify}. A block whose non-zeros were never counted passes for empty. */
    static CacheBlock<?> counted(MatrixObject matrix, CacheBlock<?> data) {
        MatrixBlock block = (MatrixBlock) data;
        block.recomputeNonZeros();
        return matrix.acquireModify(block);
    }
}
