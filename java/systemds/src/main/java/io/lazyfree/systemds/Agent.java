package io.lazyfree.systemds;

import io.lazyfree.internal.adapters.PoolOptions;
import io.lazyfree.systemds.internal.AgentOptions;
import java.lang.instrument.Instrumentation;
import org.jspecify.annotations.Nullable;

/** The entry point of {@code -javaagent:lazyfree-systemds.jar}. */
public final class Agent {
    private static boolean isRunning;

    private Agent() {}

    /**
     * Called by the JVM before {@code main}. It touches neither the GPU nor the native library.
     *
     * @param options comma-separated {@code name=value} pairs, or null
     * @param instrumentation the JVM's
     */
    public static void premain(@Nullable String options, Instrumentation instrumentation) {
        if (isRunning) {
            System.err.println("lazyfree: WARNING: two agents serve SystemDS, so only the first one's options count");
            return;
        }
        isRunning = true;
        try {
            AgentOptions.parse(options).makeCurrent();
        } catch (IllegalArgumentException e) {
            PoolOptions.stopJvm(e);
        }
        instrumentation.addTransformer(new Transformer(AgentOptions.current(), new Definer(instrumentation)));
    }
}
