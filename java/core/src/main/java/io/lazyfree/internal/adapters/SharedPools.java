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

    public void makeCurrent() {
        current = this;
    }

    public GpuPool pool(int ordinal) {
        return pool(ordinal, builder -> { });
    }

    /** Makes the pool anew if it has been closed. Only a new one is adjusted. */
    public GpuPool pool(int ordinal, Consumer<GpuPoolBuilder> adjust) {
        return ifOpen(ordinal).orElseGet(() -> {
            // This may load the native library. A thread that is loading another can be waiting for our lock.
            GpuPoolBuilder builder = builders.apply(ordinal);
            adjust.accept(builder);
            synchronized (this) {
                GpuPool pool = ifOpen(ordinal).orElseGet(builder::build);
                pools.put(ordinal, pool);
                return pool;
            }
        });
    }

    public synchronized Optional<GpuPool> ifOpen(int ordinal) {
        return Optional.ofNullable(pools.get(ordinal)).filter(pool -> !pool.isClosed());
    }
}
