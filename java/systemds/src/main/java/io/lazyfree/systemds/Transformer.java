package io.lazyfree.systemds;

import io.lazyfree.LazyFreeCache;
import io.lazyfree.systemds.internal.Reports;
import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.invoke.MethodHandles;
import java.security.ProtectionDomain;
import java.util.Map;
import java.util.WeakHashMap;
import org.jspecify.annotations.Nullable;

/** Swaps our classes into SystemDS as it loads: all of them or, with one warning, none. */
final class Transformer implements ClassFileTransformer {
    /** For each loader of SystemDS, whether it gets our classes. */
    private final Map<ClassLoader, Boolean> verdicts = new WeakHashMap<>();

    @Override
    public byte @Nullable [] transform(@Nullable ClassLoader loader, @Nullable String name,
            @Nullable Class<?> redefined, @Nullable ProtectionDomain domain, byte[] classFile) {
        if (loader == null || name == null || redefined != null) {
            return null;
        }
        try {
            return switch (name) {
                case Names.STATISTICS -> seesAgent(loader) ? Patches.statistics(classFile) : null;
                case Names.LAZY_MANAGER -> lazyManager(loader);
                case Names.MANAGER -> manager(loader, classFile);
                default -> null;
            };
        } catch (IOException | ReflectiveOperationException | RuntimeException | LinkageError e) {
            // Without its few lines of statistics, a run has lost nothing worth a warning.
            if (!name.equals(Names.STATISTICS)) {
                warn(e);
            }
            return null;
        }
    }

    private byte[] lazyManager(ClassLoader loader) throws IOException {
        return accepts(loader) ? ClassFiles.ours(Names.LAZY_MANAGER) : ClassFiles.theirs(loader, Names.LAZY_MANAGER);
    }

    private byte @Nullable [] manager(ClassLoader loader, byte[] classFile)
            throws IOException, ReflectiveOperationException {
        boolean accepted = accepts(loader);
        if (loader != Agent.class.getClassLoader() && seesAgent(loader)) {
            // Left to itself, this loader would get these classes from the agent's, which cannot see SystemDS.
            Class<?> neighbour = Class.forName(Names.ALLOCATOR.replace('/', '.'), false, loader);
            MethodHandles.Lookup lookup = MethodHandles.privateLookupIn(neighbour, MethodHandles.lookup());
            lookup.defineClass(lazyManager(loader));
            if (accepted) {
                lookup.defineClass(ClassFiles.ours(Names.OUR_POINTERS));
                lookup.defineClass(ClassFiles.ours(Names.OUR_ALLOCATOR));
            }
        }
        return accepted ? Patches.manager(classFile) : null;
    }

    private synchronized boolean accepts(ClassLoader loader) {
        Boolean verdict = verdicts.get(loader);
        if (verdict == null) {
            verdict = examine(loader);
            verdicts.put(loader, verdict);
        }
        return verdict;
    }

    private static boolean examine(ClassLoader loader) {
        try {
            if (!seesAgent(loader)) {
                throw new IOException("its class loader cannot see the agent");
            }
            Compatibility.check(loader);
            Patches.manager(ClassFiles.theirs(loader, Names.MANAGER));
            // Fails if the native library cannot be loaded here.
            LazyFreeCache.create(0, (address, size) -> {}).close();
            return true;
        } catch (IOException | RuntimeException | LinkageError e) {
            warn(e);
            return false;
        }
    }

    private static boolean seesAgent(ClassLoader loader) {
        try {
            return Class.forName(Reports.class.getName(), false, loader) == Reports.class;
        } catch (ClassNotFoundException e) {
            return false;
        }
    }

    private static void warn(Throwable cause) {
        System.err.println("lazyfree: WARNING: SystemDS keeps its own GPU memory manager, because the agent, which is"
                + " made for SystemDS 3.4.0, cannot be used with this one: " + cause.getMessage());
    }
}
