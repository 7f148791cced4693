package io.lazyfree.internal.options;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.ByteSize;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.MemoryKind;
import io.lazyfree.internal.Facades;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.DoubleConsumer;
import java.util.function.LongConsumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The one list of a pool's options. Letter case, hyphens, dots and underscores in their names do not matter. */
public enum PoolOption {
    DEVICE((builder, text) -> builder.device(ordinal(text))),
    SIMULATED((builder, text) -> builder.simulated(ByteSize.parse(text))),
    STRATEGY((builder, text) -> builder.strategy(choose(AllocationStrategy.values(), text))),
    MEMORY((builder, text) -> builder.memory(choose(MemoryKind.values(), text))),
    LIMIT((builder, text) -> amount(text, builder::limit, builder::limitShare)),
    INITIAL_SIZE((builder, text) -> amount(text, builder::initialSize, builder::initialShare)),
    HEADROOM((builder, text) -> builder.headroom(ByteSize.parse(text))),
    OVERFLOW((builder, text) -> builder.overflow(ByteSize.parse(text))),
    MAX_IDLE((builder, text) -> builder.maxIdle(ByteSize.parse(text))),
    IDLE_TIMEOUT((builder, text) -> builder.idleTimeout(timeout(text))),
    FRUGAL((builder, text) -> builder.frugal(isOn(text))),
    PLAIN_SEGMENTS((builder, text) -> builder.plainSegments(isOn(text))),
    PEER_ACCESS((builder, text) -> builder.peerAccess(isOn(text))),
    DEBUG((builder, text) -> builder.debug(isOn(text))),
    FREE_LEAKS((builder, text) -> builder.freeLeaks(isOn(text))),
    POISON((builder, text) -> builder.poison(isOn(text))),
    TRACE((builder, text) -> builder.recordTrace(file(text))),
    FLIGHT_RECORDER((builder, text) -> builder.flightRecorder(text.endsWith("/") ? Path.of(text, ".") : file(text))),
    NAME(GpuPoolBuilder::name),
    JMX_NAME(GpuPoolBuilder::jmxName);

    private final BiConsumer<GpuPoolBuilder, String> setter;

    PoolOption(BiConsumer<GpuPoolBuilder, String> setter) {
        this.setter = setter;
    }

    public static Optional<PoolOption> find(String typed) {
        return Arrays.stream(values()).filter(option -> isSpelling(typed, option.name())).findAny();
    }

    /** Throws {@link IllegalArgumentException}, naming the options, if there is no such one. */
    public static PoolOption named(String typed) {
        return find(typed).orElseThrow(() -> new IllegalArgumentException("unknown option \"" + typed
                + "\"; the options are "
                + Arrays.stream(values()).map(PoolOption::toString).collect(Collectors.joining(", "))));
    }

    /** Whether what was typed stands for a name. */
    public static boolean isSpelling(String typed, String name) {
        return typed.replaceAll("[-_.\\s]", "").equalsIgnoreCase(name.replace("_", ""));
    }

    /** Sets the words of a trace's line {@code options}. A later release may write some that mean nothing here. */
    public static void applyRecorded(GpuPoolBuilder builder, Map<String, String> words) {
        words.forEach((name, text) -> {
            if (name.equals("delayReuse")) {
                // The part of debug mode that changes where blocks go.
                Facades.unwrap(builder).put(name, isOn(text));
            } else if (find(name).filter(PoolOption::isRecorded).isPresent()) {
                builder.option(name, text);
            }
        });
    }

    /** Those that decide where blocks go. A trace must not be able to choose a device, or a file to write. */
    private boolean isRecorded() {
        return switch (this) {
            case STRATEGY, MEMORY, LIMIT, INITIAL_SIZE, HEADROOM, OVERFLOW, MAX_IDLE, FRUGAL, PLAIN_SEGMENTS,
                    PEER_ACCESS -> true;
            default -> false;
        };
    }

    /** Throws {@link IllegalArgumentException}, which says what is wrong with the text but does not name the option. */
    public void apply(GpuPoolBuilder builder, String text) {
        setter.accept(builder, text.strip());
    }

    /** {@return the name on a command line, such as {@code --initial-size}} */
    public String flag() {
        return "--" + name().toLowerCase(Locale.ROOT).replace('_', '-');
    }

    /** {@return the name everywhere else, such as {@code initialSize}} */
    @Override
    public String toString() {
        return Pattern.compile("_(.)").matcher(name().toLowerCase(Locale.ROOT))
                .replaceAll(word -> word.group(1).toUpperCase(Locale.ROOT));
    }

    private static <T> T choose(T[] choices, String text) {
        return Arrays.stream(choices).filter(choice -> isSpelling(text, choice.toString())).findAny()
                .orElseThrow(() -> new IllegalArgumentException(
                        "\"" + text + "\" is not one of " + Arrays.toString(choices).toLowerCase(Locale.ROOT)));
    }

    private static boolean isOn(String text) {
        return choose(new Boolean[] {true, false}, text);
    }

    private static Path file(String text) {
        if (text.isEmpty() || text.endsWith("/")) {
            throw new IllegalArgumentException("\"" + text + "\" does not name a file, such as /tmp/job.csv");
        }
        return Path.of(text);
    }

    private static int ordinal(String text) {
        if (!text.matches("\\d{1,9}")) {
            throw new IllegalArgumentException("\"" + text + "\" is not a GPU's number, such as 0");
        }
        return Integer.parseInt(text);
    }

    /** The units are those of Spark's own times, and a bare number is in seconds. */
    private static Duration timeout(String text) {
        if (text.equalsIgnoreCase("off")) {
            return Duration.ZERO;
        }
        Matcher time = Pattern.compile("(\\d{1,18})\\s*(ms|s|m|min|h|d|)").matcher(text.toLowerCase(Locale.ROOT));
        if (!time.matches()) {
            throw new IllegalArgumentException("\"" + text + "\" is not a time, such as 30s, 500ms, 5m or 1h, or off");
        }
        TimeUnit unit = switch (time.group(2)) {
            case "ms" -> TimeUnit.MILLISECONDS;
            case "m", "min" -> TimeUnit.MINUTES;
            case "h" -> TimeUnit.HOURS;
            case "d" -> TimeUnit.DAYS;
            default -> TimeUnit.SECONDS;
        };
        return Duration.ofMillis(unit.toMillis(Long.parseLong(time.group(1))));
    }

    private static void amount(String text, LongConsumer bytes, DoubleConsumer share) {
        if (text.matches("\\d+(\\.\\d+)?\\s*%")) {
            share.accept(Double.parseDouble(text.replace("%", "")) / 100);
        } else {
            bytes.accept(ByteSize.parse(text));
        }
    }
}
