package io.lazyfree;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.DoubleConsumer;
import java.util.function.LongConsumer;

/** A pool's settings as text. Letter case, hyphens, dots and underscores in names do not matter. */
final class PoolOptions {
    private static final Map<String, BiConsumer<GpuPoolBuilder, String>> SETTERS = new LinkedHashMap<>();

    static {
        SETTERS.put("device", (builder, text) -> builder.device(ordinal(text)));
        SETTERS.put("simulated", (builder, text) -> builder.simulated(ByteSize.parse(text)));
        SETTERS.put("strategy", (builder, text) -> builder.strategy(choose(AllocationStrategy.values(), text)));
        SETTERS.put("memory", (builder, text) -> builder.memory(choose(MemoryKind.values(), text)));
        SETTERS.put("limit", (builder, text) -> amount(text, builder::limit, builder::limitShare));
        SETTERS.put("initialSize", (builder, text) -> amount(text, builder::initialSize, builder::initialShare));
        SETTERS.put("headroom", (builder, text) -> builder.headroom(ByteSize.parse(text)));
        SETTERS.put("maxIdle", (builder, text) -> builder.maxIdle(ByteSize.parse(text)));
        SETTERS.put("frugal", (builder, text) -> builder.frugal(flag(text)));
        SETTERS.put("plainSegments", (builder, text) -> builder.plainSegments(flag(text)));
        SETTERS.put("peerAccess", (builder, text) -> builder.peerAccess(flag(text)));
        SETTERS.put("debug", (builder, text) -> builder.debug(flag(text)));
        SETTERS.put("freeLeaks", (builder, text) -> builder.freeLeaks(flag(text)));
        SETTERS.put("poison", (builder, text) -> builder.poison(flag(text)));
        SETTERS.put("trace", (builder, text) -> builder.recordTrace(Path.of(text)));
        SETTERS.put("jmxName", GpuPoolBuilder::jmxName);
    }

    private PoolOptions() {}

    static void apply(GpuPoolBuilder builder, String name, String value) {
        String known = SETTERS.keySet().stream().filter(key -> plain(key).equals(plain(name))).findAny()
                .orElseThrow(() -> new IllegalArgumentException(
                        "unknown option \"" + name + "\"; the options are " + String.join(", ", SETTERS.keySet())));
        try {
            SETTERS.get(known).accept(builder, value.strip());
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException("option " + known + ": " + e.getMessage(), e);
        }
    }

    private static String plain(String name) {
        return name.replaceAll("[-_.\\s]", "").toLowerCase(Locale.ROOT);
    }

    private static <T> T choose(T[] choices, String text) {
        return Arrays.stream(choices).filter(choice -> plain(choice.toString()).equals(plain(text))).findAny()
                .orElseThrow(() -> new IllegalArgumentException(
                        "\"" + text + "\" is not one of " + Arrays.toString(choices).toLowerCase(Locale.ROOT)));
    }

    private static boolean flag(String text) {
        return choose(new Boolean[] {true, false}, text);
    }

    private static int ordinal(String text) {
        if (!text.matches("\\d{1,9}")) {
            throw new IllegalArgumentException("\"" + text + "\" is not a GPU's number, such as 0");
        }
        return Integer.parseInt(text);
    }

    private static void amount(String text, LongConsumer bytes, DoubleConsumer share) {
        if (text.matches("\\d+(\\.\\d+)?\\s*%")) {
            share.accept(Double.parseDouble(text.replace("%", "")) / 100);
        } else {
            bytes.accept(ByteSize.parse(text));
        }
    }
}
