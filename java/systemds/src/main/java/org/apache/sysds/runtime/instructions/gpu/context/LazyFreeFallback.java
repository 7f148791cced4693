package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.systemds.internal.Reports;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.LongAdder;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.common.Types.ExecType;
import org.apache.sysds.common.Types.OpOp1;
import org.apache.sysds.hops.OptimizerUtils;
import org.apache.sysds.lops.Lop;
import org.apache.sysds.lops.Unary;
import org.apache.sysds.runtime.DMLRuntimeException;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.CPInstructionParser;
import org.apache.sysds.runtime.instructions.GPUInstructionParser;
import org.apache.sysds.runtime.instructions.Instruction;
import org.apache.sysds.runtime.instructions.InstructionUtils;
import org.apache.sysds.runtime.instructions.cp.CPOperand;
import org.apache.sysds.runtime.instructions.cp.Data;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction.GPUINSTRUCTION_TYPE;
import org.apache.sysds.runtime.instructions.gpu.MatrixBuiltinGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.SpoofCUDAInstruction;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** Runs on the CPU what the engine compiles for the GPU but may get wrong there. Not an API: the patches call it. */
@NullMarked
public final class LazyFreeFallback {
    /** The CPU has none of these in the same form, or a wrong one. */
    private static final Set<String> ONLY_ON_GPU = Set.of("lstm", "lstm_backward", "batch_norm2d",
            "batch_norm2d_backward", "maxpooling_backward", "avgpooling_backward");

    private static final LongAdder ON_GPU = new LongAdder();
    private static final LongAdder ON_CPU = new LongAdder();

    static {
        Reports.add(LazyFreeFallback::report);
    }

    private LazyFreeFallback() {}

    /** Stands in for the GPU's parser, which refuses some forms, such as {@code lstm} with five results. */
    public static Instruction parse(GPUINSTRUCTION_TYPE type, String text) {
        try {
            // A product that was planned as for the CPU does not say that neither operand is transposed.
            boolean lacksFlags = type == GPUINSTRUCTION_TYPE.AggregateBinary && !text.endsWith("false");
            return GPUInstructionParser.parseSingleInstruction(
                    type, lacksFlags ? String.join(Lop.OPERAND_DELIMITOR, text, "false", "false") : text);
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
        if (!(instruction instanceof GPUInstruction gpu)) {
            return instruction;
        }
        if (suits(gpu, variables)) {
            ON_GPU.increment();
            LazyFreeTransfers.expect(result(gpu, variables), gpu.getOpcode());
            return gpu;
        }
        ON_CPU.increment();
        return LazyFreeUncached.ifKeyIsWrong(onCpu(gpu));
    }

    private static boolean suits(GPUInstruction instruction, ExecutionContext variables) {
        String opcode = instruction.getOpcode();
        if (ONLY_ON_GPU.contains(opcode) || instruction instanceof SpoofCUDAInstruction) {
            return true;
        }
        GPUContext context = variables.getGPUContext(0);
        List<Data> operands = operands(instruction, variables);
        return context != null && LazyFreeShapes.suit(context, instruction, operands)
                && LazyFreeValues.suit(context, opcode, operands, result(instruction, variables));
    }

    /** Null if it is a scalar, or comes from a generated operator. */
    private static @Nullable Data result(GPUInstruction instruction, ExecutionContext variables) {
        return instruction._output == null ? null : variables.getVariable(instruction._output.getName());
    }

    /** Those whose values make up the result, and not such as the bounds of a slice. */
    private static List<Data> operands(GPUInstruction instruction, ExecutionContext variables) {
        List<CPOperand> operands = switch (instruction.getOpcode()) {
            case "+*", "-*", "conv2d_bias_add" -> {
                String[] fields = InstructionUtils.getInstructionPartsWithValueType(instruction.toString());
                yield List.of(instruction._input1, new CPOperand(fields[2]), new CPOperand(fields[3]));
            }
            default -> instruction._input2 == null
                    ? List.of(instruction._input1) : List.of(instruction._input1, instruction._input2);
        };
        List<Data> values = new ArrayList<>();
        for (CPOperand each : operands) {
            values.add(each.isScalar() ? variables.getScalarInput(each) : variables.getVariable(each.getName()));
        }
        return values;
    }

    /** The counts since the last report, which the engine asks for at the end of each script. */
    private static String report() {
        long onCpu = ON_CPU.sumThenReset();
        long all = onCpu + ON_GPU.sumThenReset();
        return DMLScript.STATISTICS && all > 0
                ? "lazyfree CPU fallbacks:\t\t" + onCpu + " of " + all + " GPU instructions.\n" : "";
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
        } else if (opcode.matches("relu_backward|bias_.*|conv2d.*|...pooling")) {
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
