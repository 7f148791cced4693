package io.lazyfree.systemds;

import java.io.IOException;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/** The calls that the agent adds to SystemDS, which has no plug-in point. None changes a method's control flow. */
final class Patches {
    private static final Set<String> SCRIPT_ENDS = Set.of("clearTemporaryMemory()V", "clearMemory()V");
    private static final String MALLOC = "malloc(Ljava/lang/String;JZ)Ljcuda/Pointer;";
    /** The local variable of that method's last parameter, which makes it zero the block. */
    private static final int INITIALIZE = 4;
    private static final String TAKES_MANAGER = "(L" + Names.MANAGER + ";)";

    private Patches() {}

    /** Puts our allocator in place of the stock one, and tells it of zeroing to come and of a script's end. */
    static byte[] manager(byte[] classFile) throws IOException {
        int[] replaced = {0};
        byte[] patched = rewrite(classFile, (method, code) -> new MethodVisitor(Opcodes.ASM9, code) {
            @Override
            public void visitMethodInsn(int opcode, String owner, String name, String type, boolean isInterface) {
                if (method.equals(MALLOC) && name.equals("cudaMallocNoWarn")) {
                    super.visitVarInsn(Opcodes.ILOAD, INITIALIZE);
                    super.visitMethodInsn(Opcodes.INVOKESTATIC, Names.OUR_ALLOCATOR, "callerZeroes", "(Z)V", false);
                }
                super.visitMethodInsn(opcode, owner, name, type, isInterface);
                if (method.startsWith("<init>") && owner.equals(Names.STOCK_ALLOCATOR) && name.equals("<init>")) {
                    super.visitInsn(Opcodes.POP);
                    callAllocator("create", "L" + Names.ALLOCATOR + ";");
                    replaced[0]++;
                }
            }

            @Override
            public void visitInsn(int opcode) {
                if (opcode == Opcodes.RETURN && SCRIPT_ENDS.contains(method)) {
                    callAllocator("scriptEnded", "V");
                }
                super.visitInsn(opcode);
            }

            private void callAllocator(String name, String result) {
                super.visitVarInsn(Opcodes.ALOAD, 0);
                super.visitMethodInsn(Opcodes.INVOKESTATIC, Names.OUR_ALLOCATOR, name, TAKES_MANAGER + result, false);
            }
        });
        if (replaced[0] != 1) {
            throw new IOException("GPUMemoryManager makes " + replaced[0] + " CudaMemoryAllocators instead of one");
        }
        return patched;
    }

    /** Lets our lines follow the text of {@code -stats}. */
    static byte[] statistics(byte[] classFile) {
        return rewrite(classFile, (method, code) -> !method.equals("display(I)Ljava/lang/String;") ? code
                : new MethodVisitor(Opcodes.ASM9, code) {
                    @Override
                    public void visitInsn(int opcode) {
                        if (opcode == Opcodes.ARETURN) {
                            String type = "(Ljava/lang/String;)Ljava/lang/String;";
                            super.visitMethodInsn(Opcodes.INVOKESTATIC, Names.REPORTS, "appendTo", type, false);
                        }
                        super.visitInsn(opcode);
                    }
                });
    }

    private interface Rewriter {
        /** The method is given as its name and descriptor. */
        MethodVisitor wrap(String method, MethodVisitor code);
    }

    private static byte[] rewrite(byte[] classFile, Rewriter rewriter) {
        ClassReader reader = new ClassReader(classFile);
        ClassWriter writer = new ClassWriter(reader, ClassWriter.COMPUTE_MAXS);
        reader.accept(new ClassVisitor(Opcodes.ASM9, writer) {
            @Override
            public MethodVisitor visitMethod(
                    int access, String name, String type, @Nullable String signature, String @Nullable [] exceptions) {
                return rewriter.wrap(name + type, super.visitMethod(access, name, type, signature, exceptions));
            }
        }, 0);
        return writer.toByteArray();
    }
}
