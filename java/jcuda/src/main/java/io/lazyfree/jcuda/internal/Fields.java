package io.lazyfree.jcuda.internal;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.Buffer;
import java.util.Objects;
import jcuda.NativePointerObject;
import jcuda.Pointer;

/**
 * JCuda's private fields. Its own native code writes them, and it has no setter.
 *
 * <p>The SystemDS agent defines this class alone in the engine's loader, so it has no nested class.
 */
public final class Fields {
    private static final VarHandle BASE = find(NativePointerObject.class, "nativePointer", long.class);
    private static final VarHandle OFFSET = find(Pointer.class, "byteOffset", long.class);
    private static final VarHandle BUFFER = find(Pointer.class, "buffer", Buffer.class);
    private static final VarHandle POINTEES = find(Pointer.class, "pointers", NativePointerObject[].class);

    private Fields() {}

    /** A stream's handle, or a pointer's address without its offset, which is what pointers are compared by. */
    public static long handle(NativePointerObject object) {
        return (long) BASE.get(object);
    }

    public static long address(Pointer pointer) {
        long base = handle(Objects.requireNonNull(pointer, "pointer"));
        // Memory from cudaHostAlloc has a buffer too, but it also has an address.
        if (base == 0 && isBackedByJava(pointer)) {
            throw new IllegalArgumentException("the pointer is from Pointer.to(...), and has no device address");
        }
        return base + (long) OFFSET.get(pointer);
    }

    /** JCuda would go on using the Java side of such a pointer, whatever address it was given. */
    public static void requireFillable(Pointer target) {
        if (isBackedByJava(Objects.requireNonNull(target, "target"))) {
            throw new IllegalArgumentException(
                    "the pointer refers to host memory, and cannot be filled: pass new Pointer() or new CUdeviceptr()");
        }
    }

    /** The address goes in the base, because JCuda's equals and hashCode ignore the offset. */
    public static <P extends Pointer> P fill(P target, long address) {
        BASE.set((NativePointerObject) target, address);
        OFFSET.set((Pointer) target, 0L);
        return target;
    }

    private static boolean isBackedByJava(Pointer pointer) {
        return (Buffer) BUFFER.get(pointer) != null || (NativePointerObject[]) POINTEES.get(pointer) != null;
    }

    private static VarHandle find(Class<?> owner, String name, Class<?> type) {
        try {
            return MethodHandles.privateLookupIn(owner, MethodHandles.lookup()).findVarHandle(owner, name, type);
        } catch (ReflectiveOperationException e) {
            throw new UnsupportedOperationException("cannot reach " + owner.getName() + "." + name
                    + ": lazyfree needs the fields of JCuda 12.6, on the class path or in an open module", e);
        }
    }
}
