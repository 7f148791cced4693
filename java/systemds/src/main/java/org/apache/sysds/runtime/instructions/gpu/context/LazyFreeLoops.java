package org.apache.sysds.runtime.instructions.gpu.context;

import java.util.ArrayList;
import java.util.Objects;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.lops.Lop;
import org.apache.sysds.lops.OperatorOrderingUtils;
import org.apache.sysds.parser.StatementBlock;
import org.apache.sysds.runtime.controlprogram.ParForProgramBlock;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.jspecify.annotations.NullMarked;

/** Loops in a script that runs on the GPU. Not an API: the patched engine calls it. */
@NullMarked
public final class LazyFreeLoops {
    private LazyFreeLoops() {}

    /** Stands in for {@code getLopList}, which returns null for a loop or a branch. */
    public static ArrayList<Lop> operatorsOf(StatementBlock block) {
        return Objects.requireNonNullElseGet(OperatorOrderingUtils.getLopList(block), ArrayList::new);
    }

    /** Each worker needs a GPU of its own. One that gets none dies, and takes the lineage cache's GPU with it. */
    public static void limitWorkers(ParForProgramBlock loop, ExecutionContext variables) {
        int gpus = variables.getNumGPUContexts();
        if (DMLScript.USE_ACCELERATOR && gpus > 0 && loop.getDegreeOfParallelism() > gpus) {
            loop.setDegreeOfParallelism(gpus);
        }
    }
}
