package io.lazyfree.agent.internal;

import java.lang.instrument.ClassFileTransformer;
import java.security.ProtectionDomain;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;

/** Makes a few methods of ONNX Runtime, DJL and JavaCPP call {@link Adapters}, whatever loads their classes. */
final class HookTransformer implements ClassFileTransformer {
    /**
     * Where a call is added.
     *
     * @param methods a regular expression for the name and the descriptor
     * @param callback the method of {@link Adapters}
     * @param locals the local variables that it is given. It is called first if there are any, and otherwise last
     * @param replacesText whether its result replaces the last of them, which is a string
     */
    private record Hook(String methods, String callback, List<Integer> locals, boolean replacesText) {
        Hook(String methods, String callback, List<Integer> locals) {
            this(methods, callback, locals, false);
        }
    }

    private static final Hook JAVACPP = new Hook("<clinit>.*", "afterTorchLoads", List.of());

    private static final Map<String, List<Hook>> HOOKS = Map.of(
            "ai/onnxruntime/OrtSession$SessionOptions", List.of(
                    new Hook("add(CUDA|Tensorrt)\\(.*", "beforeOnnxGpuProvider", List.of(0)),
                    new Hook("setExecutionMode\\(L.*", "beforeOnnxExecutionMode", List.of(0, 1))),
            "ai/onnxruntime/OrtSession$RunOptions",
            List.of(new Hook("addRunConfigEntry\\(L.*", "beforeOnnxRunEntry", List.of(0, 1, 2), true)),
            "ai/onnxruntime/OrtEnvironment",
            List.of(new Hook("createSession\\([^;]*;?Lai/onnxruntime/OrtAllocator;L[^;]*SessionOptions;\\).*",
                    "beforeOnnxSession", List.of(0, 3))),
            "ai/djl/pytorch/jni/LibUtils", List.of(new Hook("loadLibrary\\(\\)V", "afterTorchLoads", List.of())),
            "org/bytedeco/pytorch/global/torch", List.of(JAVACPP),
            "org/bytedeco/pytorch/global/torch_cuda", List.of(JAVACPP));

    @Override
    public byte @Nullable [] transform(@Nullable ClassLoader loader, @Nullable String name,
            @Nullable Class<?> redefined, @Nullable ProtectionDomain domain, byte[] classFile) {
        List<Hook> hooks = name == null ? null : HOOKS.get(name);
        if (hooks == null) {
            return null;
        }
        try {
            return withCalls(classFile, hooks);
        } catch (RuntimeException e) {
            Messages.warn(name + " is left as it is, and keeps its own allocator: " + e);
            return null;
        }
    }

    /** No branch is added, so the stack maps stay valid. */
    private static byte[] withCalls(byte[] classFile, List<Hook> hooks) {
        ClassReader reader = new ClassReader(classFile);
        ClassWriter writer = new ClassWriter(reader, ClassWriter.COMPUTE_MAXS);
        reader.accept(new ClassVisitor(Opcodes.ASM9, writer) {
            @Override
            public MethodVisitor visitMethod(
                    int access, String name, String type, @Nullable String signature, String @Nullable [] exceptions) {
                MethodVisitor output = super.visitMethod(access, name, type, signature, exceptions);
                Hook hook = hooks.stream().filter(it -> (name + type).matches(it.methods())).findAny().orElse(null);
                return hook == null ? output : new MethodVisitor(api, output) {
                    @Override
                    public void visitCode() {
                        super.visitCode();
                        if (!hook.locals().isEmpty()) {
                            call(output, hook);
                        }
                    }

                    @Override
                    public void visitInsn(int opcode) {
                        if (opcode == Opcodes.RETURN && hook.locals().isEmpty()) {
                            call(output, hook);
                        }
                        super.visitInsn(opcode);
                    }
                };
            }
        }, 0);
        return writer.toByteArray();
    }

    /** The class's loader may not see the agent, so the call goes by reflection through the system class loader. */
    private static void call(MethodVisitor code, Hook hook) {
        code.visitMethodInsn(Opcodes.INVOKESTATIC, "java/lang/ClassLoader", "getSystemClassLoader",
                "()Ljava/lang/ClassLoader;", false);
        code.visitLdcInsn(Adapters.class.getName());
        invoke(code, "java/lang/ClassLoader", "loadClass", "(Ljava/lang/String;)Ljava/lang/Class;");
        code.visitLdcInsn(hook.callback());
        array(code, "java/lang/Class", List.of(() -> code.visitLdcInsn(Type.getType(Object[].class))));
        invoke(code, "java/lang/Class", "getMethod",
                "(Ljava/lang/String;[Ljava/lang/Class;)Ljava/lang/reflect/Method;");
        code.visitInsn(Opcodes.ACONST_NULL);
        List<Runnable> locals =
                hook.locals().stream().<Runnable>map(local -> () -> code.visitVarInsn(Opcodes.ALOAD, local)).toList();
        array(code, "java/lang/Object", List.of(() -> array(code, "java/lang/Object", locals)));
        invoke(code, "java/lang/reflect/Method", "invoke", "(Ljava/lang/Object;[Ljava/lang/Object;)Ljava/lang/Object;");
        if (hook.replacesText()) {
            code.visitTypeInsn(Opcodes.CHECKCAST, "java/lang/String");
            code.visitVarInsn(Opcodes.ASTORE, hook.locals().get(hook.locals().size() - 1));
        } else {
            code.visitInsn(Opcodes.POP);
        }
    }

    private static void invoke(MethodVisitor code, String owner, String name, String type) {
        code.visitMethodInsn(Opcodes.INVOKEVIRTUAL, owner, name, type, false);
    }

    private static void array(MethodVisitor code, String type, List<Runnable> elements) {
        code.visitIntInsn(Opcodes.BIPUSH, elements.size());
        code.visitTypeInsn(Opcodes.ANEWARRAY, type);
        for (int index = 0; index < elements.size(); index++) {
            code.visitInsn(Opcodes.DUP);
            code.visitIntInsn(Opcodes.BIPUSH, index);
            elements.get(index).run();
            code.visitInsn(Opcodes.AASTORE);
        }
    }
}
