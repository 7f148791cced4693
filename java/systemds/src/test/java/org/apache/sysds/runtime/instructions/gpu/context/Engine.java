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

    /** A context that has a memory manager and nothing else. Its constructor would start CUDA. */
    static GPUContext context(GPUMemoryManager manager) throws ReflectiveOperationException {
        Field unsafe = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
        unsafe.setAccessible(true);
        Object context =
                unsafe.getType().getMethod("allocateInstance", Class.class).invoke(unsafe.get(null), GPUContext.class);
        set(context, "memoryManager", manager);
        return (GPUContext) context;
    }

    static void set(Object owner, String name, Object value) {
        try {
            Field field = owner.getClass().getDeclaredField(name);
            field.setAccessible(true);
            field.set(owner, value);
        } catch (ReflectiveOperationException e) {
            throw new AssertionError(e);
        }
    }
}
