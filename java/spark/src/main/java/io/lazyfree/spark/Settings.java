package io.lazyfree.spark;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import java.nio.file.Path;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Locale;
import java.util.Map;
import java.util.OptionalInt;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;
import scala.Tuple2;

/** The properties {@code spark.lazyfree.*}. */
final class Settings {
    static final Duration NO_MAX_WAIT = ChronoUnit.FOREVER.getDuration();

    private static final String PREFIX = "spark.lazyfree.";
    /** The one name that is not an option of the pool. */
    private static final String MAX_WAIT = "maxwait";

    /** By the name as the builder compares it: in lower case, without separators. */
    private final Map<String, String> options;

    private Settings(Map<String, String> options) {
        this.options = options;
    }

    /** Checks every name and value, without touching a device. */
    static Settings read(SparkConf conf) {
        Map<String, String> options = new TreeMap<>();
        for (Tuple2<String, String> property : conf.getAllWithPrefix(PREFIX)) {
            String name = property._1();
            String value = property._2().strip();
            String plain = name.replaceAll("[-_.\\s]", "").toLowerCase(Locale.ROOT);
            try {
                if (plain.equals(MAX_WAIT)) {
                    time(value);
                } else {
                    GpuPool.builder().option(name, property._2());
                }
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException(PREFIX + name + ": " + e.getMessage(), e);
            }
            if (options.put(plain, value) != null) {
                throw new IllegalArgumentException(PREFIX + name + " is set twice, under different spellings");
            }
            if (plain.equals("trace") && (value.isEmpty() || value.endsWith("/"))) {
                throw new IllegalArgumentException(PREFIX + name + " must name a file, such as /tmp/trace.csv");
            }
        }
        return new Settings(options);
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
        String text = options.get(MAX_WAIT);
        return text == null ? NO_MAX_WAIT : time(text);
    }

    OptionalInt device() {
        String ordinal = options.get("device");
        return ordinal == null ? OptionalInt.empty() : OptionalInt.of(Integer.parseInt(ordinal));
    }

    boolean isSimulated() {
        return options.containsKey("simulated");
    }

    /** Opens a pool. Its trace and its MXBean get names that no other pool of the cluster or the process has. */
    GpuPool openPool(Gpu gpu, String executorName) {
        GpuPoolBuilder builder = GpuPool.builder().device(gpu.ordinal());
        options.forEach((name, value) -> {
            switch (name) {
                case "device", MAX_WAIT -> { }
                case "trace" -> builder.recordTrace(withSuffix(Path.of(value), executorName + "-" + gpu.name()));
                case "jmxname" -> builder.jmxName(value + "-" + gpu.name());
                default -> builder.option(name, value);
            }
        });
        return builder.build();
    }

    private static Path withSuffix(Path file, String suffix) {
        String name = file.getFileName().toString();
        int end = name.lastIndexOf('.') > 0 ? name.lastIndexOf('.') : name.length();
        return file.resolveSibling(
                name.substring(0, end) + "-" + suffix.replaceAll("[^\\w-]", "_") + name.substring(end));
    }
}
