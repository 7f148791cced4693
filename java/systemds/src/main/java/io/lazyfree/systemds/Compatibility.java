package io.lazyfree.systemds;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.FieldVisitor;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/** Checks that an engine has the members that our classes use, and expects no others of them. */
final class Compatibility {
    private static final String POINTER = "Ljcuda/Pointer;";

    private static final Map<String, List<String>> USED = Map.of(
            Names.MANAGER, List.of(
                    "allocator L" + Names.ALLOCATOR + ";",
                    "lazyCudaFreeMemoryManager L" + Names.LAZY_MANAGER + ";",
                    "guardedCudaFree (" + POINTER + ")V",
                    "clearTemporaryMemory ()V"),
            "org/apache/sysds/api/DMLScript", List.of(
                    "STATISTICS Z", "GPU_MEMORY_UTILIZATION_FACTOR D", "GPU_MEMORY_ALLOCATOR Ljava/lang/String;"),
            "org/apache/sysds/utils/GPUStatistics", List.of(
                    "cudaAllocReuseCount Ljava/util/concurrent/atomic/LongAdder;"),
            "jcuda/NativePointerObject", List.of("getNativePointer ()J"));

    private Compatibility() {}

    /** Throws an exception that names the first difference. */
    static void check(ClassLoader loader) throws IOException {
        for (Map.Entry<String, List<String>> used : USED.entrySet()) {
            requireAll(used.getValue(), members(ClassFiles.theirs(loader, used.getKey()), 0), used.getKey() + " lacks");
        }
        Set<String> ours = members(ClassFiles.ours(Names.LAZY_MANAGER), Opcodes.ACC_PUBLIC);
        Set<String> theirs = members(ClassFiles.theirs(loader, Names.LAZY_MANAGER), Opcodes.ACC_PUBLIC);
        requireAll(ours, theirs, Names.LAZY_MANAGER + " lacks");
        requireAll(theirs, ours, Names.LAZY_MANAGER + " has the unknown member");
        requireAll(members(ClassFiles.theirs(loader, Names.ALLOCATOR), 0),
                members(ClassFiles.ours(Names.OUR_ALLOCATOR), Opcodes.ACC_PUBLIC),
                Names.ALLOCATOR + " has the unknown member");
    }

    private static void requireAll(Iterable<String> wanted, Set<String> present, String complaint) throws IOException {
        for (String member : wanted) {
            if (!present.contains(member)) {
                throw new IOException(complaint.substring(complaint.lastIndexOf('/') + 1) + " " + member);
            }
        }
    }

    /** The members that are not private and have these flags, each as its name and descriptor. */
    private static Set<String> members(byte[] classFile, int flags) {
        Set<String> members = new TreeSet<>();
        new ClassReader(classFile).accept(new ClassVisitor(Opcodes.ASM9) {
            @Override
            public @Nullable FieldVisitor visitField(
                    int access, String name, String type, @Nullable String signature, @Nullable Object value) {
                note(access, name, type);
                return null;
            }

            @Override
            public @Nullable MethodVisitor visitMethod(
                    int access, String name, String type, @Nullable String signature, String @Nullable [] exceptions) {
                note(access, name, type);
                return null;
            }

            private void note(int access, String name, String type) {
                if ((access & (flags | Opcodes.ACC_PRIVATE)) == flags) {
                    members.add(name + " " + type);
                }
            }
        }, ClassReader.SKIP_CODE);
        return members;
    }
}
