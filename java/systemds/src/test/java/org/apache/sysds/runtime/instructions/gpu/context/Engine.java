package org.apache.sysds.runtime.instructions.gpu.context;

import java.lang.reflect.Field;
import org.apache.sysds.api.DMLScript;

/** Makes SystemDS's real memory manager without a GPU. */
public final class Engine {
    private Engine() {}

    static GPUMemoryManager manager(String allocator) {
        GPUContextPool.initialized = true;
        DMLScript.GPU_MEMORY_ALLOCATOR = allocator;
        return new GPUMemoryManager(null);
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
