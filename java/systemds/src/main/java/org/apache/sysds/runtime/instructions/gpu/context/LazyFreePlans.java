package org.apache.sysds.runtime.instructions.gpu.context;

import org.apache.sysds.api.DMLScript;
import org.apache.sysds.common.Types.Direction;
import org.apache.sysds.common.Types.ExecType;
import org.apache.sysds.common.Types.OpOp2;
import org.apache.sysds.hops.AggBinaryOp;
import org.apache.sysds.hops.AggUnaryOp;
import org.apache.sysds.hops.Hop;
import org.apache.sysds.hops.rewrite.HopRewriteUtils;
import org.apache.sysds.lops.Lop;
import org.apache.sysds.lops.Transform;
import org.jspecify.annotations.NullMarked;

/** Makes the compiler plan for the GPU what it plans for the CPU. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreePlans {
    private LazyFreePlans() {}

    /** Stands in for the GPU's own rewrites, which match expressions that they do not compute. */
    public static void rewriteNothing() {}

    /** Stands in for {@code getDirection} where the compiler looks for a softmax, which would hide an overflow. */
    public static Direction neverByRow(AggUnaryOp sum) {
        return Direction.RowCol;
    }

    /**
     * Stands in for {@code dimsKnown} where the compiler sorts a chain of {@code *} by the shapes of its factors. It
     * takes an unknown shape for a matrix, and without recompilation a vector could stay on the left.
     */
    public static boolean canReorder(Hop product) {
        return product.dimsKnown() && !(DMLScript.FORCE_ACCELERATOR && hasUnknownFactor(product));
    }

    private static boolean hasUnknownFactor(Hop product) {
        return product.getInput().stream().anyMatch(factor -> !factor.dimsKnown()
                || HopRewriteUtils.isBinary(factor, OpOp2.MULT) && hasUnknownFactor(factor));
    }

    /**
     * The CPU may compute {@code t(X) %*% Y} as {@code t(t(Y) %*% X)}, and then skips the zeros of Y instead of X.
     * Such a product is planned as for the CPU, and {@link #moveToGpu} follows.
     */
    public static ExecType planFor(boolean cpuSwapsOperands, AggBinaryOp product, ExecType device) {
        // The CPU's rewrite mishandles an operand that is a transpose already.
        return device == ExecType.GPU && cpuSwapsOperands && !HopRewriteUtils.isTransposeOperation(product.getInput(1))
                && !HopRewriteUtils.isTransposeOperation(product.getInput(0).getInput(0)) ? ExecType.CP : device;
    }

    public static void moveToGpu(AggBinaryOp product) {
        if (product.getExecType() == ExecType.GPU && product.getLops() instanceof Transform result) {
            Lop swapped = result.getInputs().get(0);
            Lop left = swapped.getInputs().get(0);
            result.setExecType(ExecType.GPU);
            swapped.setExecType(ExecType.GPU);
            if (left instanceof Transform && left.getInputs().get(0) == product.getInput(1).getLops()) {
                left.setExecType(ExecType.GPU);
            }
        }
    }
}
