package org.apache.sysds.runtime.instructions.gpu.context;

import jcuda.Pointer;
import jcuda.Sizeof;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaMemcpyKind;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.functionobjects.Minus;
import org.apache.sysds.runtime.functionobjects.Plus;
import org.apache.sysds.runtime.functionobjects.Power;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.apache.sysds.runtime.matrix.operators.BinaryOperator;
import org.jspecify.annotations.NullMarked;

/**
 * Operands that the engine's operations mishandle, above all the empty sparse matrix, which has no blocks at all.
 * Not an API: the patched engine calls it.
 */
@NullMarked
public final class LazyFreeOperands {
    private LazyFreeOperands() {}

    /** Makes both operands dense where the engine would make a dense one sparse, or take a wrong shortcut. */
    public static void forArithmetic(GPUContext context, MatrixObject left, MatrixObject right, BinaryOperator op) {
        boolean adds = op.fn instanceof Plus || op.fn instanceof Minus;
        boolean mixed = LibMatrixCUDA.isInSparseFormat(context, left) != LibMatrixCUDA.isInSparseFormat(context, right);
        if (adds && mixed || op.fn instanceof Power) {
            makeDense(context, left, right);
        }
    }

    /** The shortcuts for an empty operand give the result the other one's shape. */
    public static void forComparison(GPUContext context, MatrixObject left, MatrixObject right) {
        if (left.getNumRows() != right.getNumRows() || left.getNumColumns() != right.getNumColumns()) {
            makeDense(context, left, right);
        }
    }

    private static void makeDense(GPUContext context, MatrixObject left, MatrixObject right) {
        LibMatrixCUDA.getDensePointer(context, left, null);
        LibMatrixCUDA.getDensePointer(context, right, null);
    }

    /** Both rows are included. */
    public static int nonZerosInRows(CSRPointer matrix, int first, int last) {
        return matrix.nnz == 0 ? 0 : rowStart(matrix, last + 1) - rowStart(matrix, first);
    }

    private static int rowStart(CSRPointer matrix, long row) {
        int[] start = {0};
        JCuda.cudaMemcpy(Pointer.to(start), matrix.rowPtr.withByteOffset(row * Sizeof.INT), Sizeof.INT,
                cudaMemcpyKind.cudaMemcpyDeviceToHost);
        return start[0];
    }

    /** Copies a dense matrix, whose bytes need not fit an {@code int}. */
    public static void copy(Pointer from, Pointer to, int rows, int columns) {
        long bytes = (long) rows * columns * LibMatrixCUDA.sizeOfDataType;
        JCuda.cudaMemcpy(to, from, bytes, cudaMemcpyKind.cudaMemcpyDeviceToDevice);
    }
}
