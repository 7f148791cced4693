package io.lazyfree.agent.internal;

import io.lazyfree.internal.adapters.PoolOptions;
import io.lazyfree.internal.adapters.SharedPools;
import io.lazyfree.systemds.Agent;
import java.lang.instrument.Instrumentation;
import org.jspecify.annotations.Nullable;

/** What the agent does before {@code main}. It starts no logging, which the program may yet configure. */
public final class Startup {
    private Startup() {}

    public static void run(@Nullable String text, Instrumentation instrumentation) {
        if (SharedPools.current().isPresent()) {
            Messages.warn("the agent is given twice, and only the first one's options count");
            return;
        }
        Options options = new Options();
        try {
            options.read(text);
        } catch (IllegalArgumentException e) {
            PoolOptions.stopJvm(e);
        }
        SharedPools.setCurrent(new SharedPools(options::builderFor));
        if (!options.excludes("systemds")) {
            Agent.premain(options.forSystemDs(), instrumentation);
        }
        Interception.start(options).ifPresent(findPool -> {
            Adapters.start(options, findPool);
            instrumentation.addTransformer(new HookTransformer());
        });
    }
}
