package io.lazyfree.internal.adapters;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.options.PoolOption;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/** The options that an agent gives the pool of each GPU. */
public final class PoolOptions {
    private static final int BAD_OPTIONS = 2;

    private final Map<PoolOption, String> values = new EnumMap<>(PoolOption.class);

    /** Starts with no option set. */
    public PoolOptions() {}

    /**
     * Reads what follows the {@code =} of {@code -javaagent}, and passes on each name as {@code names} spells it.
     * Throws {@link IllegalArgumentException}, naming the valid choices, for anything that it cannot read.
     */
    public static void read(@Nullable String text, List<String> names, BiConsumer<String, String> option) {
        for (String item : text == null ? new String[0] : text.split(",")) {
            if (!item.isBlank()) {
                String[] parts = item.split("=", 2);
                String name = names.stream().filter(known -> PoolOption.isSpelling(parts[0], known)).findAny()
                        .orElseThrow(() -> new IllegalArgumentException(
                                "unknown option \"" + parts[0] + "\"; the options are " + String.join(", ", names)));
                if (parts.length == 1 || parts[1].isBlank()) {
                    throw new IllegalArgumentException("option " + name + " needs a value, as in " + name + "=...");
                }
                option.accept(name, parts[1].strip());
            }
        }
    }

    /** Ends the process over a bad option. An exception from an agent would abort it with a core dump. */
    public static void stopJvm(RuntimeException cause) {
        System.err.println("lazyfree: " + cause.getMessage());
        // The caller may be inside a library, whose locks a shutdown hook could need.
        Runtime.getRuntime().halt(BAD_OPTIONS);
    }

    /** A bad value is refused now, and not when the pool is made. */
    public void set(String name, String value) {
        GpuPool.builder().option(name, value);
        values.put(PoolOption.named(name), value);
    }

    public Optional<String> get(PoolOption option) {
        return Optional.ofNullable(values.get(option));
    }

    /** Each GPU's pool gets a name and a trace of its own. */
    public GpuPoolBuilder builderFor(int device, String defaultName) {
        GpuPoolBuilder builder = GpuPool.builder();
        String suffix = "-gpu" + device;
        if (!values.containsKey(PoolOption.JMX_NAME)) {
            builder.name(defaultName + suffix);
        }
        values.forEach((option, value) -> option.apply(builder, switch (option) {
            case TRACE -> unusedFile(value);
            case NAME, JMX_NAME -> value + suffix;
            default -> value;
        }));
        return builder.device(device);
    }

    /** A second GPU's or run's trace is named run-2.csv after run.csv, and so on. */
    private static String unusedFile(String wanted) {
        String file = wanted;
        for (int number = 2; Files.isRegularFile(Path.of(file)); number++) {
            file = wanted.replaceFirst("(\\.\\w+)?$", "-" + number + "$1");
        }
        return file;
    }
}
