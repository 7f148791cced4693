package org.apache.sysds.runtime.instructions.gpu.context;

import static jcuda.jcusparse.cusparseIndexBase.CUSPARSE_INDEX_BASE_ZERO;
import static jcuda.jcusparse.cusparseIndexType.CUSPARSE_INDEX_32I;
import static jcuda.jcusparse.cusparseOperation.CUSPARSE_OPERATION_NON_TRANSPOSE;
import static jcuda.jcusparse.cusparseOperation.CUSPARSE_OPERATION_TRANSPOSE;
import static jcuda.jcusparse.cusparseOrder.CUSPARSE_ORDER_COL;
import static jcuda.jcusparse.cusparseOrder.CUSPARSE_ORDER_ROW;
import static jcuda.jcusparse.cusparseSpGEMMAlg.CUSPARSE_SPGEMM_DEFAULT;
import static jcuda.jcusparse.cusparseSpMMAlg.CUSPARSE_SPMM_ALG_DEFAULT;
import static org.apache.sysds.runtime.matrix.data.LibMatrixCUDA.one;
import static org.apache.sysds.runtime.matrix.data.LibMatrixCUDA.sizeOfDataType;
import static org.apache.sysds.runtime.matrix.data.LibMatrixCUDA.toInt;
import static org.apache.sysds.runtime.matrix.data.LibMatrixCUDA.zero;

import java.util.ArrayDeque;
import java.util.Deque;
import jcuda.Pointer;
import jcuda.Sizeof;
import jcuda.cudaDataType;
import jcuda.jcusparse.JCusparse;
import jcuda.jcusparse.cusparseConstDnMatDescr;
import jcuda.jcusparse.cusparseConstSpMatDescr;
import jcuda.jcusparse.cusparseDnMatDescr;
import jcuda.jcusparse.cusparseHandle;
import jcuda.jcusparse.cusparseSpGEMMDescr;
import jcuda.jcusparse.cusparseSpMatDescr;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaMemcpyKind;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.apache.sysds.runtime.matrix.data.LibMatrixCuMatMult;
import org.jspecify.annotations.NullMarked;

/**
 * Matrix products with a sparse operand, through cuSPARSE. An instance is one product, and owns its descriptors and
 * scratch blocks. Not an API: the patched engine calls it.
 */
@NullMarked
public final class LazyFreeProducts implements AutoCloseable {
    private static final int PLAIN = CUSPARSE_OPERATION_NON_TRANSPOSE;

    private final GPUContext context;
    private final cusparseHandle handle;
    private final int type = sizeOfDataType == Sizeof.FLOAT ? cudaDataType.CUDA_R_32F : cudaDataType.CUDA_R_64F;
    private final Deque<Runnable> cleanUps = new ArrayDeque<>();

    private LazyFreeProducts(GPUContext context) {
        this.context = context;
        this.handle = context.getCusparseHandle();
    }

    /**
     * Stands in for the engine's {@code matmult}, to which it leaves most dense products. It leaves it transposed
     * operands too, which the compiler never plans for the GPU.
     */
    public static MatrixObject multiply(ExecutionContext variables, GPUContext context, String opcode,
            MatrixObject left, MatrixObject right, String output, boolean leftTransposed, boolean rightTransposed) {
        CSRPointer sparseLeft = left.getGPUObject(context).getJcudaSparseMatrixPtr();
        CSRPointer sparseRight = right.getGPUObject(context).getJcudaSparseMatrixPtr();
        boolean areDense = sparseLeft == null && sparseRight == null;
        boolean transposes = leftTransposed || rightTransposed;
        if (areDense && !transposes && LazyFreeShapes.isOuter(left, right)) {
            // The CPU skips the rows in which the column is zero, and so does the kernel for its second operand.
            return LazyFreeCellwise.multiply(variables, context, opcode, right, left, output);
        } else if (areDense || transposes) {
            return LibMatrixCuMatMult.matmult(
                    variables, context, opcode, left, right, output, leftTransposed, rightTransposed);
        }
        long rows = left.getNumRows();
        long inner = left.getNumColumns();
        long columns = right.getNumColumns();
        long rightInner = right.getNumRows();
        if (inner != rightInner) {
            throw new DMLRuntimeException(
                    "Cannot multiply " + rows + " x " + inner + " by " + rightInner + " x " + columns);
        }
        if (sparseLeft != null && sparseLeft.nnz == 0 || sparseRight != null && sparseRight.nnz == 0) {
            return variables.getSparseMatrixOutputForGPUInstruction(output, rows, columns, 0).getKey();
        }
        try (LazyFreeProducts product = new LazyFreeProducts(context)) {
            if (sparseLeft != null && sparseRight != null) {
                CSRPointer result = product.sparseTimesSparse(
                        product.describe(sparseLeft, left), product.describe(sparseRight, right), rows, columns);
                MatrixObject matrix = variables.allocateGPUMatrixObject(output, rows, columns);
                matrix.getGPUObject(context).setSparseMatrixCudaPointer(result);
                matrix.getDataCharacteristics().setNonZeros(-1);
                return matrix;
            }
            MatrixObject matrix = variables.getDenseMatrixOutputForGPUInstruction(output, rows, columns).getKey();
            Pointer result = matrix.getGPUObject(context).getDensePointer();
            if (sparseLeft != null) {
                product.timesDense(product.describe(sparseLeft, left), false,
                        right.getGPUObject(context).getDensePointer(), false, result, rows, inner, columns,
                        CUSPARSE_ORDER_ROW);
            } else {
                // The transpose of the result is the product of the transposes, and is the same bytes read by columns.
                product.timesDense(product.describe(sparseRight, right), true,
                        left.getGPUObject(context).getDensePointer(), false, result, columns, inner, rows,
                        CUSPARSE_ORDER_COL);
            }
            return matrix;
        }
    }

    /** Stands in for {@code matmultTSMM}, which mirrors half of its result with a kernel that counts in 32 bits. */
    public static void timesOwnTranspose(ExecutionContext variables, GPUContext context, String opcode,
            MatrixObject matrix, String output, boolean leftTransposed) {
        long side = leftTransposed ? matrix.getNumColumns() : matrix.getNumRows();
        if (side * side >= LazyFreeShapes.MOST_CELLS) {
            LibMatrixCuMatMult.matmult(
                    variables, context, opcode, matrix, matrix, output, leftTransposed, !leftTransposed);
        } else {
            LibMatrixCUDA.matmultTSMM(variables, context, opcode, matrix, output, leftTransposed);
        }
    }

    /** Stands in for the engine's {@code sparseDenseMatMult}, which a convolution with a sparse filter calls. */
    public static void sparseTimesDense(GPUContext context, String opcode, Pointer result, CSRPointer left,
            Pointer right, long leftRows, long leftColumns, long rightRows, long rightColumns, long rows, long columns,
            boolean leftTransposed, boolean rightTransposed) {
        LazyFreeBlocks.zeroed(result, rows * columns * sizeOfDataType, false);
        try (LazyFreeProducts product = new LazyFreeProducts(context)) {
            product.timesDense(product.describe(left, leftRows, leftColumns), leftTransposed, right, rightTransposed,
                    result, rows, leftTransposed ? leftRows : leftColumns, columns, CUSPARSE_ORDER_ROW);
        }
    }

    /**
     * Adds the product to a result of zeros, as the CPU does, so that no cell is -0. That result has {@code rows} and
     * {@code columns}. It and the dense operand are laid out in the given order.
     */
    private void timesDense(cusparseSpMatDescr sparse, boolean sparseTransposed, Pointer dense, boolean denseTransposed,
            Pointer result, long rows, long inner, long columns, int order) {
        if (columns == 1) {
            timesVector(sparse, sparseTransposed, dense, result, rows, inner);
            return;
        }
        cusparseConstSpMatDescr a = sparse.asConst();
        int opA = operation(sparseTransposed);
        long[] bytes = {0};
        int opB = operation(denseTransposed);
        cusparseConstDnMatDescr b =
                matrix(dense, denseTransposed ? columns : inner, denseTransposed ? inner : columns, order).asConst();
        cusparseDnMatDescr c = matrix(result, rows, columns, order);
        JCusparse.cusparseSpMM_bufferSize(
                handle, opA, opB, one(), a, b, one(), c, type, CUSPARSE_SPMM_ALG_DEFAULT, bytes);
        JCusparse.cusparseSpMM(
                handle, opA, opB, one(), a, b, one(), c, type, CUSPARSE_SPMM_ALG_DEFAULT, scratch(bytes[0]));
    }

    /** cuSPARSE 12.6 loses terms of some products with one column, so the vector gets a second one of zeros. */
    private void timesVector(
            cusparseSpMatDescr sparse, boolean transposed, Pointer vector, Pointer result, long rows, long inner) {
        Pointer operand = twoColumnsOfZeros(inner);
        Pointer product = twoColumnsOfZeros(rows);
        LazyFreeOperands.copy(vector, operand, toInt(inner), 1);
        timesDense(sparse, transposed, operand, false, product, rows, inner, 2, CUSPARSE_ORDER_COL);
        LazyFreeOperands.copy(product, result, toInt(rows), 1);
    }

    private Pointer twoColumnsOfZeros(long rows) {
        long bytes = 2 * rows * sizeOfDataType;
        return LazyFreeBlocks.zeroed(scratch(bytes), bytes, false);
    }

    private CSRPointer sparseTimesSparse(cusparseSpMatDescr left, cusparseSpMatDescr right, long rows, long columns) {
        cusparseConstSpMatDescr a = left.asConst();
        cusparseConstSpMatDescr b = right.asConst();
        Pointer rowStarts = scratch((rows + 1) * Sizeof.INT);
        cusparseSpMatDescr c = describe(rows, columns, 0, rowStarts, new Pointer(), new Pointer());
        cusparseSpGEMMDescr plan = new cusparseSpGEMMDescr();
        JCusparse.cusparseSpGEMM_createDescr(plan);
        cleanUps.push(() -> JCusparse.cusparseSpGEMM_destroyDescr(plan));

        // Each step is called twice: with no workspace it says how large one it needs.
        long[] bytes = {0};
        for (int call = 0; call < 2; call++) {
            JCusparse.cusparseSpGEMM_workEstimation(handle, PLAIN, PLAIN, one(), a, b, zero(), c, type,
                    CUSPARSE_SPGEMM_DEFAULT, plan, bytes, call == 0 ? new Pointer() : scratch(bytes[0]));
        }
        bytes[0] = 0;
        for (int call = 0; call < 2; call++) {
            JCusparse.cusparseSpGEMM_compute(handle, PLAIN, PLAIN, one(), a, b, zero(), c, type,
                    CUSPARSE_SPGEMM_DEFAULT, plan, bytes, call == 0 ? new Pointer() : scratch(bytes[0]));
        }
        long[] nonZeros = {0};
        JCusparse.cusparseSpMatGetSize(c.asConst(), new long[1], new long[1], nonZeros);
        CSRPointer result = CSRPointer.allocateEmpty(context, nonZeros[0], rows, false);
        if (result.nnz > 0) {
            // cuSPARSE may have written the row starts already, or may write them now.
            JCuda.cudaMemcpy(
                    result.rowPtr, rowStarts, (rows + 1) * Sizeof.INT, cudaMemcpyKind.cudaMemcpyDeviceToDevice);
            JCusparse.cusparseCsrSetPointers(c, result.rowPtr, result.colInd, result.val);
            JCusparse.cusparseSpGEMM_copy(
                    handle, PLAIN, PLAIN, one(), a, b, zero(), c, type, CUSPARSE_SPGEMM_DEFAULT, plan);
        }
        return result;
    }

    private cusparseSpMatDescr describe(CSRPointer sparse, MatrixObject shape) {
        return describe(sparse, shape.getNumRows(), shape.getNumColumns());
    }

    private cusparseSpMatDescr describe(CSRPointer sparse, long rows, long columns) {
        return describe(rows, columns, sparse.nnz, sparse.rowPtr, sparse.colInd, sparse.val);
    }

    private cusparseSpMatDescr describe(
            long rows, long columns, long nonZeros, Pointer starts, Pointer indexes, Pointer values) {
        cusparseSpMatDescr matrix = new cusparseSpMatDescr();
        JCusparse.cusparseCreateCsr(matrix, rows, columns, nonZeros, starts, indexes, values, CUSPARSE_INDEX_32I,
                CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, type);
        cleanUps.push(() -> JCusparse.cusparseDestroySpMat(matrix.asConst()));
        return matrix;
    }

    private cusparseDnMatDescr matrix(Pointer values, long rows, long columns, int order) {
        cusparseDnMatDescr matrix = new cusparseDnMatDescr();
        long stride = order == CUSPARSE_ORDER_ROW ? columns : rows;
        JCusparse.cusparseCreateDnMat(matrix, rows, columns, stride, values, type, order);
        cleanUps.push(() -> JCusparse.cusparseDestroyDnMat(matrix.asConst()));
        return matrix;
    }

    /** Never null, which cuSPARSE would take for a question about the size. */
    private Pointer scratch(long bytes) {
        Pointer block = context.allocate(null, Math.max(bytes, 1), false);
        cleanUps.push(() -> LazyFreeBlocks.free(context, block));
        return block;
    }

    private static int operation(boolean transposed) {
        return transposed ? CUSPARSE_OPERATION_TRANSPOSE : PLAIN;
    }

    @Override
    public void close() {
        cleanUps.forEach(Runnable::run);
    }
}
