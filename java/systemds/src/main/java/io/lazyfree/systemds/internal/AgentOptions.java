package io.lazyfree.systemds.internal;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.ByteSize;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.options.PoolOption;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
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

    private static volatile AgentOptions current = new AgentOptions();

    private final Map<PoolOption, String> poolOptions = new EnumMap<>(PoolOption.class);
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
        for (String item : text == null ? new String[0] : text.split(",")) {
            if (!item.isBlank()) {
                String[] parts = item.split("=", 2);
                String name = knownName(parts[0]);
                if (parts.length == 1 || parts[1].isBlank()) {
                    throw new IllegalArgumentException("option " + name + " needs a value, as in " + name + "=...");
                }
                options.set(name, parts[1].strip());
            }
        }
        return options;
    }

    private static String knownName(String typed) {
        List<String> names = Stream.concat(OWN_NAMES.stream(), OF_THE_POOL.stream().map(String::valueOf)).toList();
        return names.stream().filter(name -> PoolOption.isSpelling(typed, name)).findAny()
                .orElseThrow(() -> new IllegalArgumentException(
                        "unknown option \"" + typed + "\"; the options are " + String.join(", ", names)));
    }

    private void set(String name, String value) {
        switch (name) {
            case "mode" -> cacheOnly = isFirst(name, value, "cache", "pool");
            case "zero" -> zeroes = isFirst(name, value, "true", "false");
            case "poison" -> poisons = isFirst(name, value, "true", "false");
            case "repairs" -> repairs = isFirst(name, value, "true", "false");
            case "cacheLimit" -> cacheLimit = ByteSize.parse(value);
            default -> {
                // A bad value is refused now, not when the first GPU instruction runs.
                GpuPool.builder().option(name, value);
                poolOptions.put(PoolOption.named(name), value);
            }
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
        GpuPoolBuilder builder = GpuPool.builder().device(device);
        String suffix = "-gpu" + device;
        if (!poolOptions.containsKey(PoolOption.JMX_NAME)) {
            builder.name("systemds" + suffix);
        }
        poolOptions.forEach((option, value) -> option.apply(builder, switch (option) {
            case TRACE -> unusedFile(value);
            case NAME, JMX_NAME -> value + suffix;
            default -> value;
        }));
        return cacheOnly ? builder.strategy(AllocationStrategy.EAGER) : builder;
    }

    /** The names that the first release gave a second GPU's or run's trace: run.csv, run-2.csv, and so on. */
    private static String unusedFile(String wanted) {
        String file = wanted;
        for (int number = 2; Files.isRegularFile(Path.of(file)); number++) {
            file = wanted.replaceFirst("(\\.\\w+)?$", "-" + number + "$1");
        }
        return file;
    }
}
