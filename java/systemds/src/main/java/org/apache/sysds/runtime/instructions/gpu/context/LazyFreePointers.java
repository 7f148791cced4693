package org.apache.sysds.runtime.instructions.gpu.context;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import org.jspecify.annotations.NullMarked;

/** Converts between addresses and JCuda's pointers, which have no public way to do either. */
@NullMarked
final class LazyFreePointers {
    private static final VarHandle BASE;

    static {
        try {
            BASE = MethodHandles.privateLookupIn(NativePointerObject.class, MethodHandles.lookup())
                    .findVarHandle(NativePointerObject.class, "nativePointer", long.class);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("lazyfree cannot reach the address in a jcuda.Pointer", e);
        }
    }

    private LazyFreePointers() {}

    /** The address without any offset, which is what pointers are compared by. */
    static long base(Pointer pointer) {
        return (long) BASE.get((NativePointerObject) pointer);
    }

    static void fill(Pointer pointer, long address) {
        BASE.set((NativePointerObject) pointer, address);
    }

    static Pointer at(long address) {
        Pointer pointer = new Pointer();
        fill(pointer, address);
        return pointer;
    }
}
