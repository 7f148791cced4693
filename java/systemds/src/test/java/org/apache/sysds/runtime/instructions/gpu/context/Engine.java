package org.apache.sysds.runtime.instructions.gpu.context;

import java.lang.reflect.Field;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.runtime.controlprogram.caching.MatrixObject;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContext;
import org.apache.sysds.runtime.controlprogram.context.ExecutionContextFactory;
import org.apache.sysds.runtime.matrix.data.MatrixBlock;

/** Makes SystemDS's real memory manager and variables without a GPU. */
public final class Engine {
    private Engine() {}

    static GPUMemoryManager manager(String allocator) {
        GPUContextPool.initialized = true;
        DMLScript.GPU_MEMORY_ALLOCATOR = allocator;
        return new GPUMemoryManager(null);
    }

    static ExecutionContext variables() {
        return ExecutionContextFactory.createContext();
    }

    static MatrixObject define(ExecutionContext variables, String name, MatrixBlock block) {
        MatrixObject matrix = ExecutionContext.createMatrixObject(block);
        variables.setVariable(name, matrix);
        return matrix;
    }

    static void set(GPUMemoryManager manager, String name, Object value) {
        try {
            Field field = GPUMemoryManager.class.getDeclaredField(name);
            field.setAccessible(true);
            field.set(manager, value);
        } catch (ReflectiveOperationException e) {
            throw new AssertionError(e);
        }
    }
}
