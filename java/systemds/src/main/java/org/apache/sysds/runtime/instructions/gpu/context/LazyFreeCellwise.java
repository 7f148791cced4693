package org.apache.sysds.runtime.instructions.gpu.context;

import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.functionobjects.Multiply;
import org.apache.sysds.runtime.functionobjects.Power;
import org.apache.sysds.runtime.functionobjects.Power2;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.apache.sysds.runtime.matrix.operators.BinaryOperator;
import org.apache.sysds.runtime.matrix.operators.RightScalarOperator;
import org.apache.sysds.runtime.matrix.operators.ScalarOperator;
import org.jspecify.annotations.NullMarked;

/**
 * Computes squares and outer products with the kernel for {@code *}, whose results are the CPU's where those of
 * {@code pow} and cuBLAS are not. Not an API: the patched engine calls it.
 */
@NullMarked
public final class LazyFreeCellwise {
    private LazyFreeCellwise() {}

    /** Stands in for {@code matrixScalarArithmetic}, whose {@code pow} misses exact squares such as that of 0.25. */
    public static void withScalar(ExecutionContext variables, GPUContext context, String opcode, MatrixObject matrix,
            String output, boolean transposed, ScalarOperator op) {
        boolean isPower = op.fn instanceof Power || op.fn instanceof Power2;
        if (isPower && op instanceof RightScalarOperator && op.getConstant() == 2 && !transposed) {
            multiply(variables, context, opcode, matrix, matrix, output);
        } else {
            LibMatrixCUDA.matrixScalarArithmetic(variables, context, opcode, matrix, output, transposed, op);
        }
    }

    /** Vectors are broadcast. */
    static MatrixObject multiply(ExecutionContext variables, GPUContext context, String opcode, MatrixObject left,
            MatrixObject right, String output) {
        LibMatrixCUDA.matrixMatrixArithmetic(variables, context, opcode, left, right, output, false, false,
                new BinaryOperator(Multiply.getMultiplyFnObject()));
        return variables.getMatrixObject(output);
    }
}
