package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.systemds.internal.Magnitudes;
import java.util.List;
import java.util.Set;
import jcuda.Sizeof;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.instructions.cp.Data;
import org.apache.sysds.runtime.instructions.cp.ScalarObject;
import org.apache.sysds.runtime.matrix.data.LibMatrixCUDA;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/**
 * The values on which the two devices agree. The CPU skips zeros in ways that depend on each operand's format, and
 * scripts rely on that, as in {@code W * log(W)}. It shows only with NaN, an infinity, an overflow or a zero divisor,
 * so the GPU is given none of those.
 *
 * <p>Looking at a matrix makes the CPU wait for the GPU. So each result gets a bound from those of its operands, and
 * values are looked at only when the bounds no longer show that an instruction is safe.
 */
@NullMarked
final class LazyFreeValues {
    /** These leave room for the rounding of a bound. */
    private static final double LARGEST_DOUBLE = 1e300;
    private static final double LARGEST_FLOAT = 1e37;

    /** From finite operands these can make NaN or an infinity, the same on both devices. */
    private static final Set<String> UNBOUNDED =
            Set.of("exp", "log", "sqrt", "tan", "sinh", "cosh", "asin", "acos", "^", "solve");

    private LazyFreeValues() {}

    /** If the operands suit the GPU, the result is given its bound. */
    static boolean suit(GPUContext context, String opcode, List<Data> operands, @Nullable Data result) {
        double largest = isSinglePrecision() ? LARGEST_FLOAT : LARGEST_DOUBLE;
        for (Data operand : operands) {
            if (operand instanceof MatrixObject matrix && !(known(matrix).greatest() <= largest)) {
                LazyFreeMagnitudes.measure(context, matrix);
            }
            if (!(known(operand).greatest() <= largest)) {
                return false;
            }
        }
        // The last operand comes first, because it is often a vector, and a divisor needs measuring in any case.
        int next = operands.size();
        while (!(bound(opcode, operands) <= largest)) {
            if (--next < 0) {
                return false;
            }
            if (operands.get(next) instanceof MatrixObject matrix) {
                LazyFreeMagnitudes.measure(context, matrix);
            }
        }
        if (result instanceof MatrixObject matrix && !UNBOUNDED.contains(opcode)) {
            LazyFreeMagnitudes.remember(matrix, Magnitudes.atMost(bound(opcode, operands)));
        }
        return true;
    }

    /** No cell of the result, nor any step on the way to one, is larger. Infinity sends the work to the CPU. */
    private static double bound(String opcode, List<Data> operands) {
        Data first = operands.get(0);
        Data last = operands.get(operands.size() - 1);
        double a = known(first).greatest();
        double b = known(last).greatest();
        double terms = Math.max(cells(first), cells(last));
        return switch (opcode) {
            case "==", "!=", "<", "<=", ">", ">=", "sign", "sigmoid", "sin", "cos", "tanh" -> 1;
            case "r'", "rshape", "rightIndex", "append", "abs", "atan", "min", "max", "relu_backward", "maxpooling",
                    "uamin", "uarmin", "uacmin", "uamax", "uarmax", "uacmax", "ucummin", "ucummax" -> Math.max(a, b);
            case "round", "floor", "ceil" -> a + 1;
            case "+", "-", "-nz", "bias_add" -> a + b;
            case "*", "*2", "bias_multiply" -> a * b;
            case "1-*" -> 1 + a * b;
            case "+*", "-*" -> a + known(operands.get(1)).greatest() * b;
            // A divisor that was measured on the host may be zero as a float, so its reciprocal must fit too.
            case "/" -> Math.max(a, 1) / known(last).least();
            case "^", "^2" -> power(first, last);
            // A float overflows from e^89 on, where the CPU's double does not.
            case "exp", "sinh", "cosh" -> isSinglePrecision() ? Math.exp(a) : 0;
            case "ua+", "uar+", "uac+", "uak+", "uark+", "uack+", "uamean", "uarmean", "uacmean", "ucumk+",
                    "avgpooling" -> terms * a;
            case "uasqk+", "uarsqk+", "uacsqk+", "uavar", "uarvar", "uacvar" -> terms * 4 * a * a;
            case "ucum*" -> Math.max(a, Math.pow(a, ((MatrixObject) first).getNumRows()));
            case "ba+*" -> ((MatrixObject) first).getNumColumns() * a * b;
            case "tsmm", "conv2d", "conv2d_backward_filter", "conv2d_backward_data" -> terms * a * b;
            case "conv2d_bias_add" -> terms * a * b + known(operands.get(1)).greatest();
            // What is not named is left to the CPU. The kernels for %%, %/%, prod and cumsumprod do not follow it.
            default -> UNBOUNDED.contains(opcode) ? 0 : Double.POSITIVE_INFINITY;
        };
    }

    private static double power(Data base, Data exponent) {
        // The GPU takes 1 ^ X for X ^ 1.
        if (base instanceof ScalarObject scalar && scalar.getDoubleValue() == 1) {
            return Double.POSITIVE_INFINITY;
        }
        boolean isPositive = exponent instanceof ScalarObject scalar && scalar.getDoubleValue() > 0;
        Magnitudes bases = known(base);
        return Math.pow(Math.max(bases.greatest(), isPositive ? 0 : 1 / bases.least()), known(exponent).greatest());
    }

    private static boolean isSinglePrecision() {
        return LibMatrixCUDA.sizeOfDataType == Sizeof.FLOAT;
    }

    private static Magnitudes known(Data operand) {
        return operand instanceof MatrixObject matrix
                ? LazyFreeMagnitudes.known(matrix) : Magnitudes.of(((ScalarObject) operand).getDoubleValue());
    }

    private static long cells(Data operand) {
        return operand instanceof MatrixObject matrix ? LazyFreeShapes.cells(matrix) : 1;
    }
}
