package io.lazyfree.spark;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.adapters.SharedPools;
import io.lazyfree.internal.options.PoolOption;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.EnumMap;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;
import org.jspecify.annotations.Nullable;
import scala.Tuple2;

/** The properties {@code spark.lazyfree.*}. */
final class Settings {
    static final Duration NO_MAX_WAIT = ChronoUnit.FOREVER.getDuration();

    private static final String PREFIX = "spark.lazyfree.";
    /** The one name that is not an option of the pool. */
    private static final String MAX_WAIT = "maxWait";

    private final Map<PoolOption, String> options = new EnumMap<>(PoolOption.class);
    private @Nullable Duration maxWait;

    private Settings() {}

    /** Checks every name and value, without touching a device. */
    static Settings read(SparkConf conf) {
        Settings settings = new Settings();
        for (Tuple2<String, String> property : conf.getAllWithPrefix(PREFIX)) {
            try {
                settings.set(property._1(), property._2().strip());
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException(PREFIX + property._1() + ": " + e.getMessage(), e);
            }
        }
        return settings;
    }

    private void set(String name, String value) {
        Object earlier = maxWait;
        if (PoolOption.isSpelling(name, MAX_WAIT)) {
            maxWait = time(value);
        } else {
            PoolOption option = PoolOption.named(name);
            option.apply(GpuPool.builder(), value);
            earlier = options.put(option, value);
        }
        if (earlier != null) {
            throw new IllegalArgumentException("it is set twice, under different spellings");
        }
    }

    /** As Spark reads its own times, where a bare number is in seconds. */
    private static Duration time(String text) {
        long millis = JavaUtils.timeStringAs(text.matches("\\d+") ? text + "s" : text, TimeUnit.MILLISECONDS);
        if (millis < 0) {
            throw new IllegalArgumentException("a time must not be negative");
        }
        return Duration.ofMillis(millis);
    }

    Duration maxWait() {
        return maxWait == null ? NO_MAX_WAIT : maxWait;
    }

    OptionalInt device() {
        String ordinal = options.get(PoolOption.DEVICE);
        return ordinal == null ? OptionalInt.empty() : OptionalInt.of(Integer.parseInt(ordinal));
    }

    boolean isSimulated() {
        return options.containsKey(PoolOption.SIMULATED);
    }

    /** The pools of lazyfree-agent.jar, if it is running and can serve these settings. */
    Optional<SharedPools> agentPools() {
        return SharedPools.current().filter(pools -> !isSimulated());
    }

    boolean hasPoolOptions() {
        return options.keySet().stream().anyMatch(option -> option != PoolOption.DEVICE);
    }

    /** Opens a pool, with a name that is its own in the process, and files that are its own in the cluster. */
    GpuPool openPool(Gpu gpu, String executorName) {
        if (agentPools().isPresent()) {
            return agentPools().get().pool(gpu.ordinal(), builder -> apply(builder, gpu, executorName));
        }
        GpuPoolBuilder builder = GpuPool.builder().device(gpu.ordinal());
        if (!options.containsKey(PoolOption.JMX_NAME)) {
            builder.name("spark-" + gpu.name());
        }
        apply(builder, gpu, executorName);
        return builder.build();
    }

    private void apply(GpuPoolBuilder builder, Gpu gpu, String executorName) {
        String suffix = executorName + "-" + gpu.name();
        options.forEach((option, value) -> {
            switch (option) {
                case DEVICE -> { }
                case TRACE -> builder.recordTrace(withSuffix(Path.of(value), suffix));
                case FLIGHT_RECORDER -> builder.flightRecorder(withSuffix(dumpFile(value), suffix));
                case NAME, JMX_NAME -> option.apply(builder, value + "-" + gpu.name());
                default -> option.apply(builder, value);
            }
        });
    }

    private static Path dumpFile(String fileOrDirectory) {
        Path path = Path.of(fileOrDirectory);
        if (fileOrDirectory.endsWith("/")) {
            // The pool would make it, but is given a file with the executor's name.
            try {
                Files.createDirectories(path);
            } catch (IOException e) {
                throw new UncheckedIOException(PREFIX + "flightRecorder: cannot make the directory " + path, e);
            }
        }
        return Files.isDirectory(path) ? path.resolve("lazyfree.csv") : path;
    }

    private static Path withSuffix(Path file, String suffix) {
        String name = file.getFileName().toString();
        int end = name.lastIndexOf('.') > 0 ? name.lastIndexOf('.') : name.length();
        return file.resolveSibling(
                name.substring(0, end) + "-" + suffix.replaceAll("[^\\w-]", "_") + name.substring(end));
    }
}
