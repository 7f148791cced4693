package org.apache.sysds.runtime.instructions.gpu.context;

import jcuda.Pointer;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.functionobjects.Multiply;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.apache.sysds.runtime.matrix.operators.BinaryOperator;
import org.jspecify.annotations.NullMarked;

/**
 * The CPU skips zeros when it multiplies, and scripts rely on that: in {@code W * log(W)}, or to select rows that hold
 * an infinity. The GPU's dense operators give NaN there. These methods mend the result afterwards, and do nothing
 * unless the engine has counted zeros in an operand. Not an API: the patched engine calls it.
 */
@NullMarked
public final class LazyFreeZeros {
    private static final int ON_LEFT = 1;
    private static final int ON_RIGHT = 2;
    /** The engine's code for {@code !=}. */
    private static final int NOT_EQUAL = 10;

    private LazyFreeZeros() {}

    /** Follows a dense matrix product. The CPU skips any zero on the left, unless the right operand is a column. */
    public static MatrixObject inProduct(MatrixObject product, GPUContext context, MatrixObject left,
            MatrixObject right, boolean leftTransposed, boolean rightTransposed) {
        boolean onLeft = isSparseOnCpu(left) || hasZeros(left) && right.getNumColumns() > 1;
        int flags = (onLeft ? ON_LEFT : 0) | (isSparseOnCpu(right) ? ON_RIGHT : 0);
        // The compiler never asks for a transpose.
        if (flags != 0 && !leftTransposed && !rightTransposed && cells(product) < Integer.MAX_VALUE) {
            int cells = (int) cells(product);
            context.getKernels().launchKernel("skip_zeros", ExecutionConfig.getConfigForSimpleVectorOperations(cells),
                    dense(context, left), dense(context, right), dense(context, product), cells,
                    (int) left.getNumColumns(), (int) right.getNumColumns(), flags);
        }
        return product;
    }

    /** Follows cell-wise arithmetic. The CPU skips the zeros of a sparse factor. */
    public static void inCells(ExecutionContext variables, GPUContext context, MatrixObject left, MatrixObject right,
            String output, BinaryOperator op) {
        if (op.fn instanceof Multiply) {
            keepZeros(context, left, variables.getMatrixObject(output));
            keepZeros(context, right, variables.getMatrixObject(output));
        }
    }

    private static void keepZeros(GPUContext context, MatrixObject factor, MatrixObject product) {
        if (!isSparseOnCpu(factor) || cells(factor) != cells(product) || product.getGPUObject(context).isSparse()) {
            return;
        }
        int cells = (int) cells(product);
        ExecutionConfig threads = ExecutionConfig.getConfigForSimpleVectorOperations(cells);
        Pointer values = dense(context, factor);
        Pointer result = dense(context, product);
        Pointer mask = context.allocate(null, (long) cells * LibMatrixCUDA.sizeOfDataType, false);
        context.getKernels().launchKernel("matrix_scalar_op", threads, values, 0.0, mask, cells, NOT_EQUAL, 0);
        // This kernel keeps its second operand where the first is positive.
        context.getKernels().launchKernel("relu_backward", threads, mask, result, result, 1, cells);
        LazyFreeBlocks.free(context, mask);
    }

    private static boolean hasZeros(MatrixObject matrix) {
        return matrix.getNnz() >= 0 && matrix.getNnz() < cells(matrix);
    }

    private static boolean isSparseOnCpu(MatrixObject matrix) {
        return hasZeros(matrix)
                && MatrixBlock.evalSparseFormatInMemory(matrix.getNumRows(), matrix.getNumColumns(), matrix.getNnz());
    }

    private static long cells(MatrixObject matrix) {
        return matrix.getNumRows() * matrix.getNumColumns();
    }

    private static Pointer dense(GPUContext context, MatrixObject matrix) {
        return LibMatrixCUDA.getDensePointer(context, matrix, null);
    }
}
