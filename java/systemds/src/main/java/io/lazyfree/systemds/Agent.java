package io.lazyfree.systemds;

import io.lazyfree.systemds.internal.AgentOptions;
import java.lang.instrument.Instrumentation;
import org.jspecify.annotations.Nullable;

/** The entry point of {@code -javaagent:lazyfree-systemds.jar}. */
public final class Agent {
    private static final int BAD_OPTIONS = 2;

    private Agent() {}

    /**
     * Called by the JVM before {@code main}. It touches neither the GPU nor the native library.
     *
     * @param options comma-separated {@code name=value} pairs, or null
     * @param instrumentation the JVM's
     */
    public static void premain(@Nullable String options, Instrumentation instrumentation) {
        try {
            AgentOptions.parse(options).makeCurrent();
        } catch (IllegalArgumentException e) {
            // An exception from here would abort the JVM with a core dump.
            System.err.println("lazyfree: " + e.getMessage());
            System.exit(BAD_OPTIONS);
        }
        instrumentation.addTransformer(new Transformer(AgentOptions.current(), new Definer(instrumentation)));
    }
}
