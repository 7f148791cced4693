package io.lazyfree.systemds;

import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.tree.MethodNode;

/**
 * One change to one method of SystemDS. None adds a branch, so the method's stack map stays valid.
 *
 * @param owner the method's class
 * @param method its name, followed by the start of its descriptor where it is overloaded
 * @param change is given the class's name and the method, and throws {@link IllegalStateException} if it does not fit
 */
record Edit(String owner, String method, BiConsumer<String, MethodNode> change) {
    /** The name under which {@link KnownCode} lists the method. */
    String target() {
        return owner.substring(owner.lastIndexOf('/') + 1) + "." + method;
    }

    boolean matches(String name, String descriptor) {
        return method.indexOf('(') < 0 ? method.equals(name) : (name + descriptor).startsWith(method);
    }

    /** Makes those of the edits that are for this class, in order. Each must find exactly one method. */
    static byte[] apply(byte[] classFile, List<Edit> edits) {
        ClassReader reader = new ClassReader(classFile);
        String owner = reader.getClassName();
        List<Edit> ours = edits.stream().filter(edit -> edit.owner.equals(owner)).toList();
        Set<Edit> made = Collections.newSetFromMap(new IdentityHashMap<>());
        ClassWriter writer = new ClassWriter(reader, ClassWriter.COMPUTE_MAXS);
        reader.accept(new ClassVisitor(Opcodes.ASM9, writer) {
            @Override
            public MethodVisitor visitMethod(
                    int access, String name, String type, @Nullable String signature, String @Nullable [] exceptions) {
                MethodVisitor output = super.visitMethod(access, name, type, signature, exceptions);
                List<Edit> due = ours.stream().filter(edit -> edit.matches(name, type)).toList();
                return due.isEmpty() ? output : new MethodNode(api, access, name, type, signature, exceptions) {
                    @Override
                    public void visitEnd() {
                        for (Edit edit : due) {
                            if (!made.add(edit)) {
                                throw new IllegalStateException(edit.target() + " is overloaded");
                            }
                            edit.change.accept(owner, this);
                        }
                        accept(output);
                    }
                };
            }
        }, 0);
        for (Edit edit : ours) {
            if (!made.contains(edit)) {
                throw new IllegalStateException("it has no method " + edit.target());
            }
        }
        return writer.toByteArray();
    }
}
