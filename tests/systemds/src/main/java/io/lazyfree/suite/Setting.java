package io.lazyfree.suite;

import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * One way to run SystemDS.
 *
 * @param name for the command line and the report
 * @param agent the agent's options, or null to run without it
 * @param flags SystemDS's
 * @param configuration the entries of its configuration file
 */
record Setting(String name, @Nullable String agent, List<String> flags, Map<String, String> configuration) {
    static final Setting CPU = new Setting("cpu", null, List.of(), Map.of());
    /** The compiler's rewrites change some results on the CPU too. This is the expression as it was written. */
    static final Setting UNOPTIMISED = new Setting("cpu-unoptimised", null, List.of(), Map.of("sysds.optlevel", "1"));

    private static final List<String> FORCE = List.of("-gpu", "force");
    private static final String POISON = "poison=true";
    private static final String PRECISION = "sysds.floating.point.precision";

    static final List<Setting> ON_GPU = List.of(
            new Setting("gpu", "", List.of("-gpu", "-stats"), Map.of()),
            new Setting("force", "", List.of("-gpu", "force", "-stats"), Map.of()),
            new Setting("gpu-poison", POISON, List.of("-gpu"), Map.of()),
            new Setting("force-poison", POISON, FORCE, Map.of()),
            new Setting("cache", POISON + ",mode=cache", FORCE, Map.of()),
            new Setting("eager", POISON, FORCE, Map.of("sysds.gpu.eager.cudaFree", "true")),
            new Setting("unified", POISON, FORCE, Map.of("sysds.gpu.memory.allocator", "unified_memory")),
            new Setting("lineage", POISON, List.of("-gpu", "force", "-lineage", "reuse_full"), Map.of()),
            new Setting("single", POISON, FORCE, Map.of(PRECISION, "single")),
            new Setting("stock", null, FORCE, Map.of()));

    boolean isOnCpu() {
        return flags.isEmpty();
    }

    boolean isRepaired() {
        return agent != null;
    }

    /** Large scripts run in the two default settings. Generated ones compare for equality, and so need doubles. */
    boolean runs(Script script) {
        if (script.isLarge()) {
            return this == CPU || "".equals(agent);
        }
        return script.isGenerated() ? isOnCpu() || isRepaired() && !configuration.containsKey(PRECISION)
                : this != UNOPTIMISED;
    }

    double tolerance() {
        return configuration.containsKey(PRECISION) ? 1e-2 : 1e-7;
    }
}
