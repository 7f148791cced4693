package io.lazyfree.systemds.internal;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.ByteSize;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** What follows the {@code =} in {@code -javaagent:lazyfree-systemds.jar=limit=8g,poison=true}. */
public final class AgentOptions {
    /** What goes into a block that SystemDS takes without clearing it. */
    public enum Fill { NONE, ZERO, POISON }

    private static final List<String> NAMES = List.of(
            "mode", "limit", "zero", "poison", "repairs", "cacheLimit", "initialSize", "headroom", "maxIdle", "frugal",
            "debug", "trace", "jmxName");

    private static volatile AgentOptions current = new AgentOptions();

    private final Map<String, String> poolOptions = new LinkedHashMap<>();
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
        String plain = typed.replaceAll("[-_.\\s]", "");
        return NAMES.stream().filter(plain::equalsIgnoreCase).findAny().orElseThrow(() -> new IllegalArgumentException(
                "unknown option \"" + typed + "\"; the options are " + String.join(", ", NAMES)));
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
                poolOptions.put(name, value);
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
        poolOptions.forEach((name, value) -> builder.option(name, switch (name) {
            case "trace" -> unusedFile(value);
            case "jmxName" -> value + "-gpu" + device;
            default -> value;
        }));
        return cacheOnly ? builder.strategy(AllocationStrategy.EAGER) : builder;
    }

    /** A second GPU, or a second run, records beside the first: run.csv, run-2.csv, and so on. */
    private static String unusedFile(String wanted) {
        String file = wanted;
        for (int number = 2; Files.isRegularFile(Path.of(file)); number++) {
            file = wanted.replaceFirst("(\\.\\w+)?$", "-" + number + "$1");
        }
        return file;
    }
}
