package io.lazyfree.tools;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.options.PoolOption;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Model.OptionSpec;
import picocli.CommandLine.ParseResult;

/** The pool's options that a command line gives. The core has their names, and reads their values. */
final class PoolFlags {
    /** A switch has no label. */
    private record Flag(PoolOption option, String label, String help) {}

    private static final List<Flag> FLAGS = List.of(
            new Flag(PoolOption.SIMULATED, "SIZE", "Use a simulated device with this much memory, such as 80g."),
            new Flag(PoolOption.DEVICE, "N", "Use this GPU. Default: 0."),
            new Flag(PoolOption.LIMIT, "SIZE", "The most that the pool may hold, such as 8g, 512MB or 80%%."),
            new Flag(PoolOption.INITIAL_SIZE, "SIZE", "Memory to take at once, such as 1g or 50%%."),
            new Flag(PoolOption.HEADROOM, "SIZE", "Memory to leave free on the device."),
            new Flag(PoolOption.OVERFLOW, "SIZE", "Host memory for the requests that would otherwise fail."),
            new Flag(PoolOption.MAX_IDLE, "SIZE", "Return idle memory beyond this to the driver."),
            new Flag(PoolOption.FRUGAL, "", "Save the last few percent of memory, at any cost in driver calls."),
            new Flag(PoolOption.PLAIN_SEGMENTS, "", "Do without the driver's virtual memory management."),
            new Flag(PoolOption.STRATEGY, "NAME", "pool (the default), driver-pool or eager."),
            new Flag(PoolOption.MEMORY, "KIND", "device (the default), managed or pinned-host."));

    private final Map<PoolOption, String> given = new EnumMap<>(PoolOption.class);

    /** Throws {@link IllegalArgumentException} naming a flag that is wrong, before a long trace has been read. */
    PoolFlags(ParseResult parsed) {
        for (Flag flag : FLAGS) {
            Object value = parsed.matchedOptionValue(flag.option().flag(), null);
            if (value != null) {
                given.put(flag.option(), value.toString());
            }
        }
        if (has(PoolOption.SIMULATED) && has(PoolOption.DEVICE)) {
            throw new IllegalArgumentException(
                    PoolOption.SIMULATED.flag() + " and " + PoolOption.DEVICE.flag() + " exclude each other");
        }
        applyTo(GpuPool.builder());
    }

    static void declare(CommandSpec command) {
        for (Flag flag : FLAGS) {
            OptionSpec.Builder option = OptionSpec.builder(flag.option().flag()).description(flag.help());
            command.addOption((flag.label().isEmpty()
                    ? option.type(boolean.class) : option.type(String.class).paramLabel(flag.label())).build());
        }
    }

    boolean has(PoolOption option) {
        return given.containsKey(option);
    }

    Map<PoolOption, String> given() {
        return Map.copyOf(given);
    }

    GpuPoolBuilder applyTo(GpuPoolBuilder builder) {
        given.forEach((option, text) -> {
            try {
                option.apply(builder, text);
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException(option.flag() + ": " + e.getMessage(), e);
            }
        });
        return builder;
    }
}
