package io.lazyfree.agent;

import io.lazyfree.GpuPool;
import io.lazyfree.agent.internal.Startup;
import io.lazyfree.internal.adapters.SharedPools;
import java.lang.instrument.Instrumentation;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** The entry point of {@code -javaagent:lazyfree-agent.jar}, and the way to its pools. */
public final class LazyFreeAgent {
    private LazyFreeAgent() {}

    /**
     * Returns the pool that the libraries use on a GPU, and makes it if none has used that GPU yet. Read its counters,
     * allocate from it or give it spill handlers, but do not close it: the libraries' memory would go with it.
     *
     * @param ordinal the GPU's number, counted from 0
     * @return the same pool each time, until the GPU is reset
     * @throws IllegalStateException if the JVM was started without the agent
     * @throws io.lazyfree.GpuDriverException if there is no such GPU, or no driver
     */
    public static GpuPool pool(int ordinal) {
        return SharedPools.current()
                .orElseThrow(() -> new IllegalStateException("the agent is not running, or this class loader has a copy"
                        + " of lazyfree of its own: start the JVM with -javaagent:lazyfree-agent.jar"))
                .pool(ordinal);
    }

    /**
     * Called by the JVM before {@code main}. It loads the driver, but does not start it.
     *
     * @param options comma-separated {@code name=value} pairs, or null
     * @param instrumentation the JVM's
     */
    public static void premain(@Nullable String options, Instrumentation instrumentation) {
        // A program that has the core on its module path shares that copy with the agent.
        Module core = GpuPool.class.getModule();
        if (core.isNamed()) {
            Set<Module> agent = Set.of(LazyFreeAgent.class.getModule());
            instrumentation.redefineModule(core, Set.of(),
                    core.getPackages().stream().collect(Collectors.toMap(name -> name, name -> agent)),
                    Map.of(), Set.of(), Map.of());
        }
        Startup.run(options, instrumentation);
    }
}
