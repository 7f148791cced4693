package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.List;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.data.SparseBlock;
import org.apache.sysds.runtime.instructions.cp.Data;
import org.apache.sysds.runtime.instructions.cp.ScalarObject;
import org.apache.sysds.runtime.instructions.gpu.ArithmeticBinaryGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.RelationalBinaryGPUInstruction;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.jspecify.annotations.NullMarked;

/** The shapes and sizes that the GPU's operators get right. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeShapes {
    /** The kernels count cells in an {@code int}, and round that count up. cuDNN has the same limit. */
    static final long MOST_CELLS = 2_000_000_000;
    /** Most operators make a sparse operand dense, which the compiler has not allowed for. This is 2 GiB. */
    private static final long MOST_CELLS_MADE_DENSE = 1L << 28;
    /** cuSPARSE stores every term of a product of two sparse matrices, and counts them in 32 bits. */
    private static final long MOST_SPARSE_TERMS = 1L << 27;

    private LazyFreeShapes() {}

    /** Stands in for a product of two {@code int}s that the engine goes on to use as a {@code long}. */
    public static long wideProduct(int a, int b) {
        return (long) a * b;
    }

    /** Stands in for a product that must fit an {@code int}, in an operator that the CPU does not have. */
    public static int checkedProduct(int a, int b) {
        long product = wideProduct(a, b);
        if (product != (int) product) {
            throw new DMLRuntimeException("The GPU cannot count " + product + " cells. Use a smaller batch.");
        }
        return (int) product;
    }

    static long cells(MatrixObject matrix) {
        return matrix.getNumRows() * matrix.getNumColumns();
    }

    static boolean suit(GPUContext context, GPUInstruction instruction, List<Data> operands) {
        String opcode = instruction.getOpcode();
        boolean hasNoKernel = opcode.equals("ba+*") || opcode.equals("tsmm") || opcode.equals("r'");
        for (Data operand : operands) {
            boolean suits = operand instanceof MatrixObject matrix
                    ? matrix.getNumRows() > 0 && matrix.getNumColumns() > 0 && (hasNoKernel || fits(context, matrix))
                    : operand instanceof ScalarObject;
            if (!suits) {
                return false;
            }
        }
        if (!(operands.get(0) instanceof MatrixObject left
                && operands.get(operands.size() - 1) instanceof MatrixObject right)) {
            return true;
        }
        return switch (opcode) {
            // cuSPARSE 12.6 transposes some matrices wrongly, and faults on others.
            case "r'", "tsmm" -> !isSparse(context, left);
            case "ba+*" -> suitProduct(context, left, right);
            case "solve" -> right.getNumColumns() == 1 && left.getNumRows() >= left.getNumColumns();
            case "+*", "-*" -> broadcasts(left, right);
            case "relu_backward" ->
                    left.getNumRows() == right.getNumRows() && left.getNumColumns() == right.getNumColumns();
            case "append" -> cells(left) + cells(right) < MOST_CELLS;
            // The variance of one value is 0 on the CPU, and 0 / 0 in the kernels.
            case "uavar" -> cells(left) > 1;
            case "uarvar" -> left.getNumColumns() > 1;
            case "uacvar" -> left.getNumRows() > 1;
            default -> broadcasts(left, right) || isOuter(left, right)
                    || !(instruction instanceof ArithmeticBinaryGPUInstruction
                            || instruction instanceof RelationalBinaryGPUInstruction);
        };
    }

    private static boolean fits(GPUContext context, MatrixObject matrix) {
        return cells(matrix) <= MOST_CELLS_MADE_DENSE || cells(matrix) < MOST_CELLS && !isSparse(context, matrix);
    }

    /** The kernels check no shapes, and take a single cell for a column. */
    private static boolean broadcasts(MatrixObject left, MatrixObject right) {
        boolean sameColumns = left.getNumColumns() == right.getNumColumns();
        return left.getNumRows() == right.getNumRows() && (sameColumns || right.getNumColumns() == 1)
                || sameColumns && right.getNumRows() == 1 && left.getNumColumns() > 1;
    }

    /** Whether they are a column and a row, whose product the kernels can count. */
    static boolean isOuter(MatrixObject left, MatrixObject right) {
        return left.getNumColumns() == 1 && right.getNumRows() == 1 && right.getNumColumns() > 1
                && left.getNumRows() * right.getNumColumns() < MOST_CELLS;
    }

    /** cuBLAS takes dense matrices of any size. cuSPARSE is not trusted to. */
    private static boolean suitProduct(GPUContext context, MatrixObject left, MatrixObject right) {
        if (left.getNumColumns() != right.getNumRows()) {
            return false;
        }
        boolean sparseLeft = isSparse(context, left);
        if (sparseLeft == isSparse(context, right)) {
            return !sparseLeft || hasFewTerms(left, right);
        }
        return Math.max(cells(sparseLeft ? right : left), left.getNumRows() * right.getNumColumns()) < MOST_CELLS;
    }

    /** Counting the terms of a sparse product needs both operands on the host. */
    private static boolean hasFewTerms(MatrixObject left, MatrixObject right) {
        if ((double) cells(left) * right.getNumColumns() <= MOST_SPARSE_TERMS) {
            return true;
        }
        int[] inLeft = nonZeros(left.acquireReadAndRelease(), false);
        int[] inRight = nonZeros(right.acquireReadAndRelease(), true);
        double terms = 0;
        for (int index = 0; index < inLeft.length; index++) {
            terms += wideProduct(inLeft[index], inRight[index]);
        }
        return terms <= MOST_SPARSE_TERMS;
    }

    /** A download may have made the block dense, and then none of its terms is stored. */
    private static int[] nonZeros(MatrixBlock block, boolean byRows) {
        int[] counts = new int[byRows ? block.getNumRows() : block.getNumColumns()];
        SparseBlock sparse = block.isInSparseFormat() ? block.getSparseBlock() : null;
        for (int row = 0; sparse != null && row < block.getNumRows(); row++) {
            if (byRows) {
                counts[row] = sparse.size(row);
            } else if (!sparse.isEmpty(row)) {
                int[] columns = sparse.indexes(row);
                for (int i = sparse.pos(row), end = i + sparse.size(row); i < end; i++) {
                    counts[columns[i]]++;
                }
            }
        }
        return counts;
    }

    /** The format that it has on the GPU, or would be uploaded in. */
    private static boolean isSparse(GPUContext context, MatrixObject matrix) {
        GPUObject copy = matrix.getGPUObject(context);
        return copy != null && copy.isAllocated() ? copy.isSparse() : matrix.acquireReadAndRelease().isInSparseFormat();
    }
}
