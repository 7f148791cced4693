package io.lazyfree.internal.adapters;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;

/** The agent's pools: one for each GPU, made at first use. */
public final class SharedPools {
    private static volatile @Nullable SharedPools current;

    private final IntFunction<GpuPoolBuilder> builders;
    private final Map<Integer, GpuPool> pools = new HashMap<>();

    /** The function gives a new builder for an ordinal. */
    public SharedPools(IntFunction<GpuPoolBuilder> builders) {
        this.builders = builders;
    }

    /** {@return the agent's pools, if it is running} */
    public static Optional<SharedPools> current() {
        return Optional.ofNullable(current);
    }

    public static void setCurrent(@Nullable SharedPools pools) {
        current = pools;
    }

    public GpuPool pool(int ordinal) {
        return pool(ordinal, builder -> { });
    }

    /** Makes the pool anew if it has been closed. Only a new one is adjusted. */
    public synchronized GpuPool pool(int ordinal, Consumer<GpuPoolBuilder> adjust) {
        return ifOpen(ordinal).orElseGet(() -> {
            GpuPoolBuilder builder = builders.apply(ordinal);
            adjust.accept(builder);
            pools.put(ordinal, builder.build());
            return pools.get(ordinal);
        });
    }

    public synchronized Optional<GpuPool> ifOpen(int ordinal) {
        return Optional.ofNullable(pools.get(ordinal)).filter(pool -> !pool.isClosed());
    }

    /** The next use makes a new pool. */
    public synchronized void forget(int ordinal) {
        pools.remove(ordinal);
    }
}
