package io.lazyfree.systemds;

import io.lazyfree.systemds.internal.AgentOptions;
import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.security.ProtectionDomain;
import java.util.Map;
import java.util.WeakHashMap;
import org.jspecify.annotations.Nullable;

/** Passes SystemDS's classes, as they load, to the {@link Installation} for their loader. */
final class Transformer implements ClassFileTransformer {
    private final Map<ClassLoader, Installation> installations = new WeakHashMap<>();
    private final AgentOptions options;
    private final Definer definer;

    Transformer(AgentOptions options, Definer definer) {
        this.options = options;
        this.definer = definer;
    }

    @Override
    public byte @Nullable [] transform(@Nullable ClassLoader loader, @Nullable String name,
            @Nullable Class<?> redefined, @Nullable ProtectionDomain domain, byte[] classFile) {
        if (loader == null || name == null || redefined != null || !name.startsWith(Names.ENGINE)) {
            return null;
        }
        try {
            Installation installation = installationFor(loader);
            // A loader with one lock for all classes could deadlock with a thread of ours.
            if (loader.isRegisteredAsParallelCapable()) {
                prepareAhead(name, installation);
            }
            return installation.transform(name, classFile);
        } catch (IOException | ReflectiveOperationException | RuntimeException | LinkageError e) {
            // Without its few lines of statistics, a run has lost nothing worth a warning.
            if (!name.equals(Names.STATISTICS)) {
                System.err.println("lazyfree: WARNING: " + name.replace('/', '.') + " is left as it is: " + e);
            }
            return null;
        }
    }

    /** The engine now spends a while on parsing its script, or on starting CUDA, with one thread. */
    private static void prepareAhead(String name, Installation installation) {
        if (name.equals(Names.SCRIPT)) {
            inBackground(installation::preparePatches);
        } else if (name.equals(Names.CONTEXT)) {
            inBackground(installation::preparePool);
        }
    }

    private static void inBackground(Runnable work) {
        Thread thread = new Thread(work, "lazyfree-prepare");
        thread.setDaemon(true);
        thread.start();
    }

    private Installation installationFor(ClassLoader loader) {
        synchronized (installations) {
            Installation known = installations.get(loader);
            if (known != null) {
                return known;
            }
        }
        // Making one loads a class, which must not happen under a lock that every loading thread needs.
        Installation made = new Installation(loader, options, definer);
        synchronized (installations) {
            return installations.computeIfAbsent(loader, same -> made);
        }
    }
}
