package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.ArrayList;
import java.util.Collection;
import org.apache.commons.lang3.tuple.Pair;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.Instruction;
import org.apache.sysds.runtime.instructions.InstructionUtils;
import org.apache.sysds.runtime.instructions.cp.DnnCPInstruction;
import org.apache.sysds.runtime.instructions.gpu.DnnGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.GPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.MMTSJGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.MatrixAppendGPUInstruction;
import org.apache.sysds.runtime.instructions.gpu.MatrixMatrixAxpyGPUInstruction;
import org.apache.sysds.runtime.lineage.LineageItem;
import org.apache.sysds.runtime.lineage.LineageTraceable;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/** Lineage reuse on the GPU. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeLineage {
    private LazyFreeLineage() {}

    /**
     * The GPU's keys leave out the factor of {@code X + a * Y} and the direction of an append, which the CPU's have.
     * The engine takes any {@code tsmm} for {@code t(X) %*% X}, so the other is written as that of {@code t(X)}.
     */
    public static Pair<String, LineageItem> complete(
            Pair<String, LineageItem> key, GPUInstruction instruction, ExecutionContext variables) {
        if (instruction instanceof MatrixMatrixAxpyGPUInstruction
                || instruction instanceof MatrixAppendGPUInstruction) {
            return ((LineageTraceable) LazyFreeFallback.onCpu(instruction)).getLineageItem(variables);
        }
        if (instruction instanceof MMTSJGPUInstruction gram && !gram.getMMTSJType().isLeft()) {
            LineageItem[] transpose = {new LineageItem("r'", key.getValue().getInputs())};
            return Pair.of(key.getKey(), new LineageItem(gram.getOpcode(), transpose));
        }
        return key;
    }

    /** The engine traces a layer's first result only, so that the others look the same in every turn of a loop. */
    public static Pair<String, LineageItem> traceOtherResults(
            Pair<String, LineageItem> first, DnnGPUInstruction instruction, ExecutionContext variables) {
        return traceResults(first, instruction, variables);
    }

    /** The same for a layer that runs on the CPU. */
    public static Pair<String, LineageItem> traceOtherResults(
            Pair<String, LineageItem> first, DnnCPInstruction instruction, ExecutionContext variables) {
        return traceResults(first, instruction, variables);
    }

    /** Where an instruction has several results, they are its fields that are bare names of variables. */
    private static Pair<String, LineageItem> traceResults(
            Pair<String, LineageItem> first, Instruction instruction, ExecutionContext variables) {
        String[] fields = InstructionUtils.getInstructionPartsWithValueType(instruction.toString());
        for (int i = 1; i < fields.length; i++) {
            if (variables.containsVariable(fields[i]) && !fields[i].equals(first.getKey())) {
                variables.getLineage().set(fields[i], new LineageItem(fields[0] + i, first.getValue().getInputs()));
            }
        }
        return first;
    }

    /** Stands in for {@code addAll}, which the engine calls with the image shape of layers that have none. */
    public static boolean addIfGiven(ArrayList<Object> all, @Nullable Collection<?> more) {
        return more != null && all.addAll(more);
    }
}
