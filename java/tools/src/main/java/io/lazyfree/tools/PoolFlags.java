package io.lazyfree.tools;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The options that choose a device and set up a pool. The builder reads their values, as it does an engine's. */
final class PoolFlags {
    @Option(names = "--simulated", paramLabel = "SIZE",
            description = "Use a simulated device with this much memory, such as 80g. It needs no GPU.")
    private @Nullable String simulated;

    @Option(names = "--device", paramLabel = "N", description = "Use this GPU. Default: 0.")
    private @Nullable String device;

    @Option(names = "--limit", paramLabel = "SIZE",
            description = "The most that the pool may hold, such as 8g, 512MB or 80%%.")
    private @Nullable String limit;

    @Option(names = "--initial-size", paramLabel = "SIZE", description = "Memory to take at once, such as 1g or 50%%.")
    private @Nullable String initialSize;

    @Option(names = "--headroom", paramLabel = "SIZE", description = "Memory to leave free on the device.")
    private @Nullable String headroom;

    @Option(names = "--max-idle", paramLabel = "SIZE", description = "Return idle memory beyond this to the driver.")
    private @Nullable String maxIdle;

    @Option(names = "--frugal", description = "Move idle pages before taking new ones, at the cost of driver calls.")
    private boolean frugal;

    @Option(names = "--strategy", paramLabel = "NAME", description = "pool (the default), driver-pool or eager.")
    private @Nullable String strategy;

    @Option(names = "--memory", paramLabel = "KIND", description = "device (the default), managed or pinned-host.")
    private @Nullable String memory;

    boolean isSimulated() {
        return simulated != null;
    }

    /** A new builder with these options. Throws {@link IllegalArgumentException} naming one that is wrong. */
    GpuPoolBuilder builder() {
        if (simulated != null && device != null) {
            throw new IllegalArgumentException("--simulated and --device exclude each other");
        }
        GpuPoolBuilder builder = GpuPool.builder().frugal(frugal);
        set(builder, "simulated", simulated);
        set(builder, "device", device);
        set(builder, "limit", limit);
        set(builder, "initial-size", initialSize);
        set(builder, "headroom", headroom);
        set(builder, "max-idle", maxIdle);
        set(builder, "strategy", strategy);
        set(builder, "memory", memory);
        return builder;
    }

    private static void set(GpuPoolBuilder builder, String name, @Nullable String value) {
        if (value == null) {
            return;
        }
        try {
            builder.option(name, value);
        } catch (IllegalArgumentException e) {
            Throwable cause = e.getCause() == null ? e : e.getCause();
            throw new IllegalArgumentException("--" + name + ": " + cause.getMessage(), e);
        }
    }
}
