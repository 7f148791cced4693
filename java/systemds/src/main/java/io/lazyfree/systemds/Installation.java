package io.lazyfree.systemds;

import io.lazyfree.LazyFreeCache;
import io.lazyfree.systemds.internal.AgentOptions;
import io.lazyfree.systemds.internal.Reports;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** The agent's work on the SystemDS of one class loader. It does not keep that loader alive. */
final class Installation {
    private final WeakReference<ClassLoader> engine;
    private final AgentOptions options;
    private final Definer definer;
    private final boolean seesAgent;
    private @Nullable PatchedEngine patches;
    private @Nullable Boolean getsPool;
    private boolean hasHelpers;

    Installation(ClassLoader engine, AgentOptions options, Definer definer) {
        this.engine = new WeakReference<>(engine);
        this.options = options;
        this.definer = definer;
        this.seesAgent = seesAgent(engine);
    }

    /** Chooses the patches ahead of their first use. */
    void preparePatches() {
        patches();
    }

    /** Loads the native library ahead of its first use. */
    void preparePool() {
        getsPool();
    }

    /** Returns null to leave the class as it is. */
    byte @Nullable [] transform(String name, byte[] classFile) throws IOException, ReflectiveOperationException {
        if (name.equals(Names.LAZY_MANAGER)) {
            return lazyManager();
        } else if (name.equals(Names.MANAGER)) {
            return manager(classFile);
        } else if (name.equals(Names.STATISTICS)) {
            return seesAgent ? Edit.apply(classFile, Hooks.statistics()) : null;
        } else if (mayBePatched(name) && patches().changes(name)) {
            defineHelpers();
            return Edit.apply(classFile, patches().edits());
        }
        return null;
    }

    private byte[] lazyManager() throws IOException {
        return getsPool() ? ClassFiles.ours(Names.LAZY_MANAGER) : ClassFiles.theirs(loader(), Names.LAZY_MANAGER);
    }

    /** This class is loaded only if a GPU is used, so it is now that the user hears of what was left undone. */
    private byte @Nullable [] manager(byte[] classFile) throws IOException, ReflectiveOperationException {
        boolean pooled = getsPool();
        if (!seesAgent) {
            return null;
        }
        if (!patches().unrecognised().isEmpty()) {
            System.err.println("lazyfree: WARNING: results on the GPU may be wrong, because these patches for SystemDS"
                    + " 3.4.0 do not fit this one: " + String.join(", ", patches().unrecognised()));
        }
        defineHelpers();
        if (loader() != Agent.class.getClassLoader()) {
            definer.define(loader(), lazyManager());
        }
        List<Edit> edits = new ArrayList<>(patches().edits());
        if (pooled) {
            edits.addAll(Hooks.allocator());
            edits.addAll(Hooks.fill(options.fill(patches().isComplete())));
        }
        return Edit.apply(classFile, edits);
    }

    private synchronized PatchedEngine patches() {
        if (patches == null) {
            patches = seesAgent && options.repairs() ? PatchedEngine.of(loader()) : PatchedEngine.UNPATCHED;
        }
        return patches;
    }

    private void defineHelpers() throws IOException, ReflectiveOperationException {
        if (loader() == Agent.class.getClassLoader()) {
            return;
        }
        // The helpers' supertypes come first, because a thread that is loading one may be waiting for this lock.
        for (String supertype : List.of(Names.ALLOCATOR, Names.CPU_INSTRUCTION)) {
            Class.forName(supertype.replace('/', '.'), false, loader());
        }
        synchronized (this) {
            if (!hasHelpers) {
                hasHelpers = true;
                for (String helper : Names.HELPERS) {
                    definer.define(loader(), ClassFiles.ours(helper));
                }
            }
        }
    }

    private synchronized boolean getsPool() {
        if (getsPool == null) {
            getsPool = examine();
        }
        return getsPool;
    }

    private boolean examine() {
        try {
            if (!seesAgent) {
                throw new IOException("its class loader cannot see the agent");
            }
            Compatibility.check(loader());
            byte[] manager = ClassFiles.theirs(loader(), Names.MANAGER);
            Edit.apply(Edit.apply(manager, Hooks.allocator()), Hooks.fill(AgentOptions.Fill.ZERO));
            // Fails if the native library cannot be loaded here.
            LazyFreeCache.create(0, (address, size) -> {}).close();
            return true;
        } catch (IOException | RuntimeException | LinkageError e) {
            System.err.println("lazyfree: WARNING: SystemDS keeps its own GPU memory manager, because the agent, which"
                    + " is made for SystemDS 3.4.0, cannot be used with this one: " + e.getMessage());
            return false;
        }
    }

    /** Spares the classes that the engine starts with from waiting until the patches are chosen. */
    static boolean mayBePatched(String name) {
        return name.contains("GPU") || name.contains("gpu/") || name.contains("Cu") || name.contains("CUDA")
                || name.contains("/Dnn") || name.endsWith("/InstructionParser") || name.contains("MultChain")
                || name.endsWith("/ParForProgramBlock") || name.endsWith("/BinaryOp") || name.endsWith("/AggBinaryOp");
    }

    private ClassLoader loader() {
        return Objects.requireNonNull(engine.get());
    }

    private static boolean seesAgent(ClassLoader loader) {
        try {
            return Class.forName(Reports.class.getName(), false, loader) == Reports.class;
        } catch (ClassNotFoundException e) {
            return false;
        }
    }
}
