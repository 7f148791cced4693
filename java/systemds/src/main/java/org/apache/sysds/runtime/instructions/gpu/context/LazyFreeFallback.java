package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.ArrayList;
import java.util.List;
import org.apache.sysds.common.Types.ExecType;
import org.apache.sysds.common.Types.OpOp1;
import org.apache.sysds.hops.OptimizerUtils;
import org.apache.sysds.lops.Lop;
import org.apache.sysds.lops.Unary;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.CPInstructionParser;
import org.apache.sysds.runtime.instructions.GPUInstructionParser;
import org.apache.sysds.runtime.instructions.Instruction;
import org.apache.sysds.runtime.instructions.InstructionUtils;
import org.apache.sysds.runtime.instructions.cp.CPOperand;
import org.apache.sysds.runtime.instructions.cp.Data;
import org.apache.sysds.runtime.instructions.gpu.ArithmeticBinaryGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.DnnGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction.GPUINSTRUCTION_TYPE;
import org.apache.sysds.runtime.instructions.gpu.MatrixBuiltinGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.RelationalBinaryGPUInstruction;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** Runs on the CPU what the engine compiles for the GPU but cannot do there. Not an API: the patches call it. */
@NullMarked
public final class LazyFreeFallback {
    private LazyFreeFallback() {}

    /** Stands in for the GPU's parser, which refuses some forms, such as {@code lstm} with five results. */
    public static Instruction parse(GPUINSTRUCTION_TYPE type, String text) {
        try {
            return GPUInstructionParser.parseSingleInstruction(type, text);
        } catch (DMLRuntimeException refusal) {
            try {
                return onCpu(text, false);
            } catch (RuntimeException alsoRefused) {
                refusal.addSuppressed(alsoRefused);
                throw refusal;
            }
        }
    }

    /** Returns the instruction to run for the operands that it has now. */
    public static Instruction choose(Instruction instruction, ExecutionContext variables) {
        return instruction instanceof GPUInstruction gpu && !suits(gpu, variables) ? onCpu(gpu) : instruction;
    }

    private static boolean suits(GPUInstruction instruction, ExecutionContext variables) {
        String opcode = instruction.getOpcode();
        if (instruction instanceof DnnGPUInstruction && !isCellwiseLayer(opcode) || opcode.equals("softmax")) {
            return true;
        }
        Data first = operand(instruction._input1, variables);
        Data second = operand(instruction._input2, variables);
        if (!fits(first, instruction) || !fits(second, instruction)) {
            return false;
        }
        if (first instanceof MatrixObject left && second instanceof MatrixObject right) {
            return suitsShapes(instruction, left, right);
        }
        return !(first instanceof MatrixObject matrix) || switch (opcode) {
            // Its kernel is launched with too few arguments, and reads carries that it never wrote.
            case "ucumk+*" -> false;
            // The variance of one value is 0 on the CPU, and 0 / 0 in the kernels.
            case "uavar" -> matrix.getNumRows() * matrix.getNumColumns() > 1;
            case "uarvar" -> matrix.getNumColumns() > 1;
            case "uacvar" -> matrix.getNumRows() > 1;
            default -> true;
        };
    }

    /** Null for a scalar. */
    private static @Nullable Data operand(@Nullable CPOperand operand, ExecutionContext variables) {
        return operand == null || operand.isScalar() ? null : variables.getVariable(operand.getName());
    }

    /** The GPU takes no frame and no matrix without cells, and its kernels count cells in an {@code int}. */
    private static boolean fits(@Nullable Data operand, GPUInstruction instruction) {
        if (!(operand instanceof MatrixObject matrix)) {
            return operand == null;
        }
        long rows = matrix.getNumRows();
        long columns = matrix.getNumColumns();
        return rows > 0 && columns > 0 && (rows * columns < Integer.MAX_VALUE || switch (instruction.getOpcode()) {
            case "ba+*", "tsmm", "r'" -> true;
            default -> false;
        });
    }

    /** The kernels check no shapes, and take a single cell for a column. */
    private static boolean suitsShapes(GPUInstruction instruction, MatrixObject left, MatrixObject right) {
        long rows = left.getNumRows();
        long columns = left.getNumColumns();
        boolean sameRows = rows == right.getNumRows();
        boolean sameColumns = columns == right.getNumColumns();
        boolean broadcasts = sameRows && (sameColumns || right.getNumColumns() == 1)
                || sameColumns && right.getNumRows() == 1 && columns > 1;
        return switch (instruction.getOpcode()) {
            case "solve" -> right.getNumColumns() == 1 && rows >= columns;
            case "+*", "-*" -> broadcasts;
            case "relu_backward" -> sameRows && sameColumns;
            case "append" -> rows * columns + right.getNumRows() * right.getNumColumns() < Integer.MAX_VALUE;
            default -> broadcasts || isOuter(left, right) || !(instruction instanceof ArithmeticBinaryGPUInstruction
                    || instruction instanceof RelationalBinaryGPUInstruction);
        };
    }

    private static boolean isOuter(MatrixObject left, MatrixObject right) {
        return left.getNumColumns() == 1 && right.getNumRows() == 1 && right.getNumColumns() > 1
                && left.getNumRows() * right.getNumColumns() < Integer.MAX_VALUE;
    }

    private static boolean isCellwiseLayer(String opcode) {
        return opcode.equals("relu_backward") || opcode.equals("bias_add") || opcode.equals("bias_multiply");
    }

    static Instruction onCpu(GPUInstruction instruction) {
        Instruction twin = onCpu(instruction.toString(), instruction instanceof MatrixBuiltinGPUInstruction);
        twin.setLocation(instruction);
        return twin;
    }

    /** The CPU's form of an instruction differs in the fields that follow its operands. */
    private static Instruction onCpu(String text, boolean isUnary) {
        List<String> fields = new ArrayList<>(List.of(text.split(Lop.OPERAND_DELIMITOR)));
        fields.set(0, ExecType.CP.name());
        String opcode = InstructionUtils.getOpCode(text);
        String threads = String.valueOf(OptimizerUtils.getConstrainedNumThreads(-1));
        if (opcode.equals("ba+*")) {
            fields.set(fields.size() - 3, threads);
        } else if (isCellwiseLayer(opcode)) {
            fields.add(fields.size() - 1, threads);
        } else if (!List.of("append", "rshape", "rightIndex").contains(opcode)) {
            fields.add(threads);
        }
        if (isUnary && Unary.isMultiThreadedOp(OpOp1.valueOfByOpcode(opcode))) {
            // Whether to work in place.
            fields.add("false");
        }
        return CPInstructionParser.parseSingleInstruction(String.join(Lop.OPERAND_DELIMITOR, fields));
    }
}
