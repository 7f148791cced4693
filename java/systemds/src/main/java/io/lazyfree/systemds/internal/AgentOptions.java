package io.lazyfree.systemds.internal;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.ByteSize;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.adapters.PoolOptions;
import io.lazyfree.internal.adapters.SharedPools;
import io.lazyfree.internal.options.PoolOption;
import java.util.EnumSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** What follows the {@code =} in {@code -javaagent:lazyfree-systemds.jar=limit=8g,poison=true}. */
public final class AgentOptions {
    /** What goes into a block that SystemDS takes without clearing it. */
    public enum Fill { NONE, ZERO, POISON }

    /** The agent's own. Its {@code poison} fills only what SystemDS does not clear, and stands in for the pool's. */
    private static final List<String> OWN_NAMES = List.of("mode", "zero", "poison", "repairs", "cacheLimit");

    /** The engine and the mode decide the rest. */
    private static final Set<PoolOption> OF_THE_POOL = EnumSet.of(PoolOption.LIMIT, PoolOption.INITIAL_SIZE,
            PoolOption.HEADROOM, PoolOption.MAX_IDLE, PoolOption.IDLE_TIMEOUT, PoolOption.FRUGAL, PoolOption.DEBUG,
            PoolOption.TRACE, PoolOption.FLIGHT_RECORDER, PoolOption.NAME, PoolOption.JMX_NAME);

    /** All that this agent takes. */
    public static final List<String> NAMES =
            Stream.concat(OWN_NAMES.stream(), OF_THE_POOL.stream().map(String::valueOf)).toList();

    private static volatile AgentOptions current = new AgentOptions();

    private final PoolOptions poolOptions = new PoolOptions();
    private boolean fromAgent;
    private boolean cacheOnly;
    private @Nullable Boolean zeroes;
    private boolean poisons;
    private boolean repairs = true;
    private long cacheLimit = 1L << 30;

    private AgentOptions() {}

    public static AgentOptions current() {
        return current;
    }

    public void makeCurrent() {
        current = this;
    }

    /** Throws {@link IllegalArgumentException}, naming the valid choices, for anything it cannot read. */
    public static AgentOptions parse(@Nullable String text) {
        AgentOptions options = new AgentOptions();
        options.fromAgent = true;
        PoolOptions.read(text, NAMES, options::set);
        return options;
    }

    private void set(String name, String value) {
        switch (name) {
            case "mode" -> cacheOnly = isFirst(name, value, "cache", "pool");
            case "zero" -> zeroes = isFirst(name, value, "true", "false");
            case "poison" -> poisons = isFirst(name, value, "true", "false");
            case "repairs" -> repairs = isFirst(name, value, "true", "false");
            case "cacheLimit" -> cacheLimit = ByteSize.parse(value);
            default -> poolOptions.set(name, value);
        }
    }

    private static boolean isFirst(String name, String value, String first, String second) {
        if (!List.of(first, second).contains(value.toLowerCase(Locale.ROOT))) {
            throw new IllegalArgumentException(
                    "option " + name + ": \"" + value + "\" is not one of [" + first + ", " + second + "]");
        }
        return value.equalsIgnoreCase(first);
    }

    public boolean cacheOnly() {
        return cacheOnly;
    }

    public boolean repairs() {
        return repairs;
    }

    /** Unless the options say otherwise, blocks are zeroed only for an engine that may read them unwritten. */
    public Fill fill(boolean fullyPatched) {
        if (poisons) {
            return Fill.POISON;
        }
        return (zeroes == null ? !fullyPatched : zeroes) ? Fill.ZERO : Fill.NONE;
    }

    /** The pool empties the cache before it grows, so above a pool the cache needs no budget. */
    public long cacheBudget(boolean usesOurAllocator) {
        return fromAgent && (cacheOnly || !usesOurAllocator) ? cacheLimit : Long.MAX_VALUE;
    }

    public GpuPoolBuilder poolFor(int device) {
        GpuPoolBuilder builder = poolOptions.builderFor(device, "systemds");
        return cacheOnly ? builder.strategy(AllocationStrategy.EAGER) : builder;
    }

    /** The pool that all libraries share, if there is one and the mode allows it. Otherwise a new one. */
    public GpuPool openPool(int device) {
        return SharedPools.current().filter(shared -> !cacheOnly).map(shared -> shared.pool(device))
                .orElseGet(() -> poolFor(device).build());
    }
}
