package io.lazyfree.systemds;

import java.lang.instrument.Instrumentation;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.Set;

/**
 * Puts our classes into a loader other than the agent's. Left to itself, that loader would get them from the agent's,
 * which cannot see SystemDS.
 *
 * <p>{@code Lookup.defineClass} would need no opening of {@code java.lang}, but it verifies the class at once. That
 * loads classes of the engine, and whatever is loaded from within a transformer is not transformed.
 *
 * @param instrumentation the JVM's
 */
record Definer(Instrumentation instrumentation) {
    void define(ClassLoader loader, byte[] classFile) throws ReflectiveOperationException {
        instrumentation.redefineModule(Object.class.getModule(), Set.of(), Map.of(),
                Map.of("java.lang", Set.of(Definer.class.getModule())), Set.of(), Map.of());
        Method define =
                ClassLoader.class.getDeclaredMethod("defineClass", String.class, byte[].class, int.class, int.class);
        define.setAccessible(true);
        define.invoke(loader, null, classFile, 0, classFile.length);
    }
}
