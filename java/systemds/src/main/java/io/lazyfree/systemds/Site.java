package io.lazyfree.systemds;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.InsnList;
import org.objectweb.asm.tree.InsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;
import org.objectweb.asm.tree.VarInsnNode;

/**
 * A method of SystemDS, and the kinds of {@link Edit} that can be made to it. A helper is a static method of ours,
 * written {@code class.name}. Its last arguments can be parameters of the edited method, given by position.
 */
record Site(String owner, String method) {
    /** In place of a parameter's position, the object whose method it is. */
    static final int THIS = -1;

    /** Calls the helper first. */
    Edit before(String helper, int... parameters) {
        return new Edit(owner, method, (self, code) ->
                code.instructions.insert(invoke(helper, List.of(), Type.VOID_TYPE, self, code, parameters)));
    }

    /** Calls the helper at each return. It is given the result, if there is one, and returns it or another. */
    Edit after(String helper, int... parameters) {
        return new Edit(owner, method, (self, code) -> {
            Type result = Type.getReturnType(code.desc);
            List<Type> stack = result.equals(Type.VOID_TYPE) ? List.of() : List.of(result);
            for (AbstractInsnNode instruction : code.instructions.toArray()) {
                if (instruction.getOpcode() == result.getOpcode(Opcodes.IRETURN)) {
                    code.instructions.insertBefore(instruction, invoke(helper, stack, result, self, code, parameters));
                }
            }
        });
    }

    /** Makes a call of the helper the whole method. */
    Edit replace(String helper, int... parameters) {
        return new Edit(owner, method, (self, code) -> {
            Type result = Type.getReturnType(code.desc);
            code.tryCatchBlocks.clear();
            code.localVariables = null;
            code.instructions = invoke(helper, List.of(), result, self, code, parameters);
            code.instructions.add(new InsnNode(result.getOpcode(Opcodes.IRETURN)));
        });
    }

    /** Sends each call of this name to the helper, whose first argument is the call's receiver if it has one. */
    Edit redirect(String called, String helper, int... parameters) {
        return new Edit(owner, method, (self, code) -> {
            for (MethodInsnNode call : calls(code, called)) {
                List<Type> stack = new ArrayList<>(List.of(Type.getArgumentTypes(call.desc)));
                if (call.getOpcode() != Opcodes.INVOKESTATIC) {
                    stack.add(0, Type.getObjectType(call.owner));
                }
                Type result = Type.getReturnType(call.desc);
                code.instructions.insertBefore(call, invoke(helper, stack, result, self, code, parameters));
                code.instructions.remove(call);
            }
        });
    }

    /** Makes calls of this name, which end in a flag, ask for a cleared block: all, or those at these positions. */
    Edit cleared(String called, int... which) {
        return custom(code -> calls(code, called, which).stream().filter(call -> call.desc.contains("Z)"))
                .forEach(call -> {
                    code.instructions.insertBefore(call, new InsnNode(Opcodes.POP));
                    code.instructions.insertBefore(call, new InsnNode(Opcodes.ICONST_1));
                }));
    }

    /** Leaves dense outputs uncleared: all that the method asks for, or those at these positions. */
    Edit uncleared(int... which) {
        return custom(code -> calls(code, "getDenseMatrixOutputForGPUInstruction", which).forEach(call -> {
            code.instructions.insertBefore(call, new InsnNode(Opcodes.ICONST_0));
            call.desc = call.desc.replace(")", "Z)");
        }));
    }

    /** Makes each product of two {@code int}s in 64 bits if it is then used as a {@code long}, and else checks it. */
    Edit widened() {
        return custom(code -> {
            for (AbstractInsnNode instruction : code.instructions.toArray()) {
                if (instruction.getOpcode() == Opcodes.IMUL) {
                    boolean wide = instruction.getNext().getOpcode() == Opcodes.I2L;
                    if (wide) {
                        code.instructions.remove(instruction.getNext());
                    }
                    code.instructions.set(instruction, new MethodInsnNode(Opcodes.INVOKESTATIC, Names.SHAPES,
                            wide ? "wideProduct" : "checkedProduct", wide ? "(II)J" : "(II)I"));
                }
            }
        });
    }

    Edit custom(Consumer<MethodNode> change) {
        return new Edit(owner, method, (self, code) -> change.accept(code));
    }

    /** The calls of this name: all, or those at these positions. There is at least one. */
    static List<MethodInsnNode> calls(MethodNode code, String name, int... which) {
        List<MethodInsnNode> calls = new ArrayList<>();
        for (AbstractInsnNode instruction : code.instructions) {
            if (instruction instanceof MethodInsnNode call && call.name.equals(name)) {
                calls.add(call);
            }
        }
        if (calls.isEmpty()) {
            throw new IllegalStateException(code.name + " does not call " + name);
        }
        return which.length == 0 ? calls : Arrays.stream(which).mapToObj(calls::get).toList();
    }

    /** Loads the parameters on top of what the stack holds, and calls the helper with all of that. */
    private static InsnList invoke(
            String helper, List<Type> stack, Type result, String self, MethodNode code, int[] parameters) {
        InsnList call = new InsnList();
        List<Type> arguments = new ArrayList<>(stack);
        Type[] declared = Type.getArgumentTypes(code.desc);
        for (int position : parameters) {
            Type type = position == THIS ? Type.getObjectType(self) : declared[position];
            int slot = position == THIS || (code.access & Opcodes.ACC_STATIC) != 0 ? 0 : 1;
            for (int earlier = 0; earlier < position; earlier++) {
                slot += declared[earlier].getSize();
            }
            call.add(new VarInsnNode(type.getOpcode(Opcodes.ILOAD), slot));
            arguments.add(type);
        }
        int dot = helper.indexOf('.');
        call.add(new MethodInsnNode(Opcodes.INVOKESTATIC, helper.substring(0, dot), helper.substring(dot + 1),
                Type.getMethodDescriptor(result, arguments.toArray(Type[]::new))));
        return call;
    }
}
