package io.lazyfree.systemds;

import static io.lazyfree.systemds.Site.THIS;

import io.lazyfree.systemds.internal.AgentOptions.Fill;
import java.util.ArrayList;
import java.util.List;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.InsnList;
import org.objectweb.asm.tree.InsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;
import org.objectweb.asm.tree.VarInsnNode;

/** The calls that connect SystemDS, which has no plug-in point, to the pool. */
final class Hooks {
    private static final Site MALLOC = new Site(Names.MANAGER, "malloc(Ljava/lang/String;JZ)");

    private Hooks() {}

    /** Puts our allocator in place of the stock one, and tells it of a failed request and of a script's end. */
    static List<Edit> allocator() {
        return List.of(
                new Site(Names.MANAGER, "<init>").custom(Hooks::replaceAllocator),
                MALLOC.custom(Hooks::tellOfFailure),
                new Site(Names.MANAGER, "clearTemporaryMemory").after(Names.OUR_ALLOCATOR + ".scriptEnded", THIS),
                new Site(Names.MANAGER, "clearMemory").after(Names.OUR_ALLOCATOR + ".scriptEnded", THIS));
    }

    /** Fills each block that the manager hands out uncleared, whether new, cached or taken from the lineage cache. */
    static List<Edit> fill(Fill fill) {
        return switch (fill) {
            case NONE -> List.of();
            case ZERO -> List.of(MALLOC.after(Names.BLOCKS + ".zeroed", 1, 2));
            case POISON -> List.of(MALLOC.after(Names.BLOCKS + ".poisoned", 1, 2));
        };
    }

    /** Lets our lines follow the text of {@code -stats}. */
    static List<Edit> statistics() {
        return List.of(new Site(Names.STATISTICS, "display(I)").after(Names.REPORTS + ".appendTo"));
    }

    /** The first {@code throw} after the last try is the one that says that there is not enough memory. */
    private static void tellOfFailure(MethodNode malloc) {
        List<MethodInsnNode> tries = Site.calls(malloc, "cudaMallocNoWarn");
        AbstractInsnNode at = tries.get(tries.size() - 1);
        while (at.getOpcode() != Opcodes.ATHROW) {
            at = at.getNext();
            if (at == null) {
                throw new IllegalStateException("GPUMemoryManager.malloc throws nothing after its last try");
            }
        }
        InsnList ours = new InsnList();
        ours.add(new VarInsnNode(Opcodes.ALOAD, 0));
        ours.add(new MethodInsnNode(Opcodes.INVOKESTATIC, Names.OUR_ALLOCATOR, "gaveUp",
                "(Ljava/lang/Throwable;L" + Names.MANAGER + ";)Ljava/lang/Throwable;"));
        malloc.instructions.insertBefore(at, ours);
    }

    private static void replaceAllocator(MethodNode constructor) {
        List<MethodInsnNode> made = new ArrayList<>(Site.calls(constructor, "<init>"));
        made.removeIf(call -> !call.owner.equals(Names.STOCK_ALLOCATOR));
        if (made.size() != 1) {
            throw new IllegalStateException(
                    "GPUMemoryManager makes " + made.size() + " CudaMemoryAllocators instead of one");
        }
        InsnList ours = new InsnList();
        ours.add(new InsnNode(Opcodes.POP));
        ours.add(new VarInsnNode(Opcodes.ALOAD, 0));
        ours.add(new MethodInsnNode(Opcodes.INVOKESTATIC, Names.OUR_ALLOCATOR, "create",
                "(L" + Names.MANAGER + ";)L" + Names.ALLOCATOR + ";"));
        constructor.instructions.insert(made.get(0), ours);
    }
}
