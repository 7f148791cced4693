package io.lazyfree.agent.internal;

import io.lazyfree.GpuInfo;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.Gpus;
import io.lazyfree.internal.adapters.PoolOptions;
import io.lazyfree.internal.options.PoolOption;
import io.lazyfree.internal.options.SleepGuard;
import io.lazyfree.systemds.internal.AgentOptions;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** What follows the {@code =} in {@code -javaagent:lazyfree-agent.jar=limit=20g,exclude=faiss+cudf}. */
final class Options {
    private static final String EXCLUDE = "exclude";
    private static final List<String> NAMES = Stream.of(List.of(PoolOption.values()), List.of(EXCLUDE),
            AgentOptions.NAMES).flatMap(List::stream).map(String::valueOf).distinct().toList();

    private final PoolOptions ofPools = new PoolOptions();
    private final StringJoiner ofSystemDs = new StringJoiner(",");
    private final List<String> excluded = new ArrayList<>();

    /** Throws {@link IllegalArgumentException}, naming the valid choices, for anything that it cannot read. */
    void read(@Nullable String text) {
        PoolOptions.read(text, NAMES, (name, value) -> {
            if (name.equals(EXCLUDE)) {
                Arrays.stream(value.split("\\+")).map(Options::libraryName).forEach(excluded::add);
            }
            if (PoolOption.find(name).isPresent()) {
                ofPools.set(name, value);
            }
            if (AgentOptions.NAMES.contains(name)) {
                ofSystemDs.add(name + "=" + value);
            }
        });
        // libtorch's own allocator is in this library.
        if (excludes("pytorch")) {
            excluded.add("c10_cuda");
        }
    }

    /** Takes a file's name too: {@code libfaiss.so.1} gives {@code faiss}, as it does in the interception. */
    private static String libraryName(String typed) {
        String name = typed.toLowerCase(Locale.ROOT).replaceAll(".*/|\\s", "").replaceAll("^lib|[.-].*", "");
        if (name.isEmpty()) {
            throw new IllegalArgumentException("option exclude: \"" + typed + "\" is not a library's name, as in "
                    + "exclude=faiss+cudf");
        }
        return name;
    }

    List<String> excluded() {
        return excluded;
    }

    boolean excludes(String library) {
        return excluded.stream().anyMatch(library::contains);
    }

    String forSystemDs() {
        return ofSystemDs.toString();
    }

    /** No library can use the memory of a simulated device. */
    boolean serves(int ordinal) {
        return ofPools.get(PoolOption.SIMULATED).isEmpty()
                && ofPools.get(PoolOption.DEVICE).map(only -> Integer.parseInt(only) == ordinal).orElse(true);
    }

    GpuPoolBuilder builderFor(int ordinal) {
        GpuPoolBuilder builder = ofPools.builderFor(ordinal, "agent");
        if (Interception.seesAllLaunches()) {
            SleepGuard.attach(builder, Interception::withLaunchesHeld);
        }
        return ofPools.get(PoolOption.SIMULATED).isEmpty() && needsPeerAccess(Gpus.list())
                ? builder.peerAccess(true) : builder;
    }

    /** A library may enable peer access at any time, which does not cover pages. It does cover all other memory. */
    private boolean needsPeerAccess(List<GpuInfo> gpus) {
        return gpus.size() > 1 && gpus.stream().allMatch(GpuInfo::supportsVirtualMemory)
                && ofPools.get(PoolOption.PEER_ACCESS).isEmpty() && is(PoolOption.PLAIN_SEGMENTS, "false")
                && is(PoolOption.STRATEGY, "pool") && is(PoolOption.MEMORY, "device");
    }

    private boolean is(PoolOption option, String byDefault) {
        return PoolOption.isSpelling(ofPools.get(option).orElse(byDefault), byDefault);
    }
}
