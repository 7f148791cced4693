package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.Arrays;
import jcuda.Pointer;
import jcuda.jcudnn.JCudnn;
import jcuda.jcudnn.cudnnDropoutDescriptor;
import jcuda.jcudnn.cudnnRNNDataDescriptor;
import jcuda.jcudnn.cudnnRNNDescriptor;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.InstructionUtils;
import org.apache.sysds.runtime.instructions.cp.CPOperand;
import org.apache.sysds.runtime.instructions.gpu.DnnGPUInstruction;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** LSTM and batch normalisation. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeDnn {
    /** Positions among the fields of a {@code batch_norm2d} instruction. */
    private static final int MEAN = 4;
    private static final int VARIANCE = 5;
    private static final int PHASE = 6;
    private static final int EPSILON = 7;
    private static final int NEW_MEAN = 10;
    private static final int NEW_VARIANCE = 11;
    private static final int SAVED_MEAN = 12;
    private static final int SAVED_INVERSE_DEVIATION = 13;

    private LazyFreeDnn() {}

    /** Stands in for {@code cudnnSetRNNDescriptor_v8}, to which "no projection" is one of the hidden size. */
    public static int describeNetwork(cudnnRNNDescriptor network, int algorithm, int cell, int bias, int direction,
            int input, int type, int precision, int math, int inputSize, int hiddenSize, int projectionSize, int layers,
            cudnnDropoutDescriptor dropout, int flags) {
        return JCudnn.cudnnSetRNNDescriptor_v8(network, algorithm, cell, bias, direction, input, type, precision, math,
                inputSize, hiddenSize, hiddenSize, layers, dropout, flags);
    }

    /** Stands in for {@code cudnnSetRNNDataDescriptor}, which needs the length of each sequence. */
    public static int describeSequences(cudnnRNNDataDescriptor data, int type, int layout, int steps, int batch,
            int width, int @Nullable [] missing, @Nullable Pointer padding) {
        int[] lengths = new int[batch];
        Arrays.fill(lengths, steps);
        return JCudnn.cudnnSetRNNDataDescriptor(data, type, layout, steps, batch, width, lengths, padding);
    }

    /** In test mode the running statistics pass through, as on the CPU. The engine has just set them to zero. */
    public static void passOnStatistics(DnnGPUInstruction instruction, ExecutionContext variables) {
        String[] fields = InstructionUtils.getInstructionPartsWithValueType(instruction.toString());
        if (!variables.getScalarInput(new CPOperand(fields[PHASE])).getStringValue().equalsIgnoreCase("test")) {
            return;
        }
        double epsilon = variables.getScalarInput(new CPOperand(fields[EPSILON])).getDoubleValue();
        MatrixBlock mean = copyOf(fields[MEAN], variables);
        MatrixBlock variance = copyOf(fields[VARIANCE], variables);
        MatrixBlock inverse = new MatrixBlock(variance.getNumRows(), 1, false);
        for (int channel = 0; channel < variance.getNumRows(); channel++) {
            inverse.set(channel, 0, 1 / Math.sqrt(variance.get(channel, 0) + epsilon));
        }
        variables.setMatrixOutput(name(fields[NEW_MEAN]), mean);
        variables.setMatrixOutput(name(fields[NEW_VARIANCE]), variance);
        variables.setMatrixOutput(name(fields[SAVED_MEAN]), new MatrixBlock(mean));
        variables.setMatrixOutput(name(fields[SAVED_INVERSE_DEVIATION]), inverse);
    }

    private static MatrixBlock copyOf(String operand, ExecutionContext variables) {
        MatrixBlock copy = new MatrixBlock(variables.getMatrixInput(name(operand)));
        variables.releaseMatrixInput(name(operand));
        return copy;
    }

    private static String name(String operand) {
        return new CPOperand(operand).getName();
    }
}
