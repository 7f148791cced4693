package org.apache.sysds.runtime.instructions.gpu.context;

import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.instructions.Instruction;
import org.apache.sysds.runtime.instructions.cp.CPInstruction;
import org.apache.sysds.runtime.instructions.cp.MMTSJCPInstruction;
import org.jspecify.annotations.NullMarked;

/** An instruction of the CPU, in a form that the lineage cache passes over. */
@NullMarked
final class LazyFreeUncached extends CPInstruction {
    private final CPInstruction inner;

    private LazyFreeUncached(CPInstruction inner) {
        super(inner.getCPInstructionType(), inner.getOpcode(), inner.toString());
        this.inner = inner;
        setLocation(inner);
    }

    /** The CPU's key for {@code X %*% t(X)} is that of {@code t(X) %*% X}. */
    static Instruction ifKeyIsWrong(Instruction onCpu) {
        return onCpu instanceof MMTSJCPInstruction gram && !gram.getMMTSJType().isLeft()
                ? new LazyFreeUncached(gram) : onCpu;
    }

    @Override
    public void processInstruction(ExecutionContext variables) {
        inner.processInstruction(variables);
    }
}
