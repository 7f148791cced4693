package io.lazyfree.micrometer;

import io.lazyfree.CacheStats;
import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuPool;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.PoolStats;
import io.lazyfree.TagUsage;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.BaseUnits;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.core.instrument.noop.NoopMeter;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.DoubleSupplier;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Publishes a pool's counters as the meters {@code lazyfree.pool.*}, or a cache's as {@code lazyfree.cache.*}.
 *
 * <pre>{@code
 * LazyFreeMetrics.of(pool, "training").bindTo(registry);
 * }</pre>
 *
 * <p>The meters are read when the registry asks for them, so they add no cost to an allocation. A registry does not
 * keep the pool or the cache from being garbage-collected. Once that is closed or collected, the gauges of what it held
 * read 0, and the counts and peaks keep their last values.
 *
 * <p>A pool also has a gauge for each tag and each budget that holds memory. One scrape adds such a gauge, and the next
 * shows it. It is removed once it has been empty for more than five scrapes in a row. The tags cost each scrape a visit
 * of every block, which you can avoid by denying the meters that start with {@code lazyfree.pool.tag}. After the first
 * eight budgets, a budget gets its gauge only when it has been in use for ten minutes, so that the budgets of single
 * requests get none.
 */
public final class LazyFreeMetrics implements MeterBinder, AutoCloseable {
    /** Longer than a request or a task is likely to take. */
    private static final Duration LASTING_BUDGET = Duration.ofMinutes(10);

    private final String prefix;
    private final String name;
    /** Each adds meters to a registry, and returns the action that takes them out. */
    private final List<Function<MeterRegistry, Runnable>> definitions = new ArrayList<>();
    private final Map<MeterRegistry, List<Runnable>> bound = new IdentityHashMap<>();

    private LazyFreeMetrics(String prefix, String name) {
        if (Objects.requireNonNull(name, "name").isBlank()) {
            throw new IllegalArgumentException("the name must not be blank");
        }
        this.prefix = prefix;
        this.name = name;
    }

    /**
     * Creates the binder of a pool's meters.
     *
     * @param pool an open pool
     * @param name the value of the tag {@code name}, which tells pools apart
     * @return a binder
     */
    public static LazyFreeMetrics of(GpuPool pool, String name) {
        Readings<PoolStats> read = new Readings<>(weakly(pool, GpuPool::stats));
        LazyFreeMetrics meters = new LazyFreeMetrics("lazyfree.pool.", name);
        meters.bytes("live", "Requested by the live blocks", () -> read.level(PoolStats::liveBytes));
        meters.bytes("reserved", "Held from the driver", () -> read.level(PoolStats::reservedBytes));
        meters.bytes("live.peak", "The most that was live", () -> read.total(PoolStats::peakLiveBytes));
        meters.bytes("reserved.peak", "The most that was reserved", () -> read.total(PoolStats::peakReservedBytes));
        meters.bytes("host", "Held on the host, for overflow and during sleep", () -> read.level(PoolStats::hostBytes));
        meters.bytes("host.peak", "The most that was held on the host", () -> read.total(PoolStats::peakHostBytes));
        meters.count("allocations", "Blocks handed out", () -> read.total(PoolStats::allocations));
        meters.count("frees", "Blocks taken back", () -> read.total(PoolStats::frees));
        meters.count("reuses", "Allocations served without new device memory", () -> read.total(PoolStats::reuses));
        meters.count("driver.calls", "Calls that get, map or release memory", () -> read.total(PoolStats::driverCalls));
        meters.count("remaps", "Moves of idle pages to a new address", () -> read.total(PoolStats::remaps));
        meters.count("out.of.memory", "Attempts that found no room", () -> read.total(PoolStats::outOfMemoryErrors));
        meters.count("failures", "Failures that reached the caller", () -> read.total(PoolStats::failures));
        meters.count("double.frees", "Frees refused as double frees", () -> read.total(PoolStats::doubleFrees));
        meters.count("invalid.frees", "Frees refused as invalid", () -> read.total(PoolStats::invalidFrees));
        meters.count("spills", "Times that a spill handler freed something", () -> read.total(PoolStats::spills));
        meters.tasks(read);
        double limit = pool.limit() == Long.MAX_VALUE ? Double.NaN : pool.limit();
        meters.bytes("limit", "The most that the pool may hold", () -> limit);
        Supplier<Long> free = weakly(pool, GpuPool::deviceFreeBytes);
        meters.bytes("device.free", "Free on the device", () -> orNaN(free));
        meters.breakdown("tag", "live", "Requested by the live blocks of a tag", Duration.ZERO, weakly(pool,
                it -> it.liveByTag().stream().collect(Collectors.toMap(TagUsage::tag, TagUsage::bytes, Long::sum))));
        meters.breakdown("budget", "used", "Counted against a budget, its children's included", LASTING_BUDGET,
                weakly(pool, GpuPool::usedByBudget));
        return meters;
    }

    private void tasks(Readings<PoolStats> read) {
        gauge("waiting", "Requests of tasks that wait for memory", null, () -> read.level(PoolStats::waiting));
        count("time.waited", "How long those have waited in all", "seconds",
                () -> read.total(stats -> stats.timeWaited().toNanos()) / 1e9);
        count("rollbacks", "Times that work was rolled back", () -> read.total(PoolStats::rollbacks));
        count("splits", "Times that an input was split", () -> read.total(PoolStats::splits));
        count("spilled", "Copied off the device by stores", BaseUnits.BYTES, () -> read.total(PoolStats::spilledBytes));
        count("restored", "Read back by stores", BaseUnits.BYTES, () -> read.total(PoolStats::restoredBytes));
    }

    /** Once the source has been collected, the reading throws as if it were closed. */
    private static <S, T> Supplier<T> weakly(S source, Function<S, T> reading) {
        Reference<S> weak = new WeakReference<>(Objects.requireNonNull(source));
        return () -> {
            S present = weak.get();
            if (present == null) {
                throw new IllegalStateException("it has been collected");
            }
            return reading.apply(present);
        };
    }

    private static double orNaN(Supplier<Long> reading) {
        try {
            return reading.get();
        } catch (GpuDriverException | IllegalStateException faultedOrClosed) {
            return Double.NaN;
        }
    }

    /**
     * Creates the binder of a cache's meters. Their names are {@code lazyfree.cache.} followed by {@code held},
     * {@code blocks}, {@code exact.hits}, {@code min.size.hits}, {@code misses}, {@code evictions} and
     * {@code double.frees}.
     *
     * @param cache an open cache
     * @param name the value of the tag {@code name}, which tells caches apart
     * @return a binder
     */
    public static LazyFreeMetrics of(LazyFreeCache cache, String name) {
        Readings<CacheStats> read = new Readings<>(weakly(cache, LazyFreeCache::stats));
        LazyFreeMetrics meters = new LazyFreeMetrics("lazyfree.cache.", name);
        meters.bytes("held", "Memory in the cache", () -> read.level(CacheStats::bytesHeld));
        meters.gauge("blocks", "Blocks in the cache", null, () -> read.level(CacheStats::pointersHeld));
        meters.count("exact.hits", "Exact lookups that found a block", () -> read.total(CacheStats::exactHits));
        meters.count("min.size.hits", "Min-size lookups that found a block", () -> read.total(CacheStats::minSizeHits));
        meters.count("misses", "Lookups that found no block", () -> read.total(CacheStats::misses));
        meters.count("evictions", "Blocks given to the releaser", () -> read.total(CacheStats::evictions));
        meters.count("double.frees", "Additions refused as double frees", () -> read.total(CacheStats::doubleFrees));
        return meters;
    }

    private void bytes(String meter, String description, Supplier<Number> value) {
        gauge(meter, description, BaseUnits.BYTES, value);
    }

    private void gauge(String meter, String description, @Nullable String unit, Supplier<Number> value) {
        define(registry -> Gauge.builder(prefix + meter, value)
                .description(description).baseUnit(unit).tags(tags()).register(registry));
    }

    private void count(String meter, String description, DoubleSupplier value) {
        count(meter, description, null, value);
    }

    private void count(String meter, String description, @Nullable String unit, DoubleSupplier value) {
        // A counter holds its object weakly and its function strongly. Capturing the object keeps it alive.
        define(registry -> FunctionCounter.builder(prefix + meter, value, weak -> value.getAsDouble())
                .description(description).baseUnit(unit).tags(tags()).register(registry));
    }

    private void define(Function<MeterRegistry, Meter> register) {
        definitions.add(registry -> {
            Meter meter = register.apply(registry);
            return () -> registry.remove(meter);
        });
    }

    /** Defines the gauges {@code KIND.METER}, and {@code KINDs}, which counts them and keeps them up to date. */
    private void breakdown(String kind, String meter, String description, Duration leastAge,
            Supplier<Map<String, Long>> source) {
        definitions.add(registry -> {
            Breakdown rows = new Breakdown(registry, source, leastAge, (key, bytes) -> Gauge
                    .builder(prefix + kind + "." + meter, bytes)
                    .description(description).baseUnit(BaseUnits.BYTES).tags(tags()).tag(kind, key));
            Meter number = Gauge.builder(prefix + kind + "s", rows::count)
                    .description("How many " + kind + "s hold memory").tags(tags()).register(registry);
            // If a filter has denied that gauge, nothing would ever remove the rows.
            if (!(number instanceof NoopMeter)) {
                rows.count();
            }
            return () -> {
                registry.remove(number);
                rows.close();
            };
        });
    }

    private Tags tags() {
        return Tags.of("name", name);
    }

    /**
     * Adds the meters to a registry, unless this binder has done so already.
     *
     * @param registry where they go
     * @throws IllegalArgumentException if another binder has taken the name there
     */
    @Override
    public synchronized void bindTo(MeterRegistry registry) {
        // Micrometer would keep the other binder's meters, and show its numbers under this name. A later
        // registry is not checked: it may be part of a composite one, and have this binder's meters from there.
        if (bound.isEmpty() && !registry.find(prefix + "double.frees").tags(tags()).meters().isEmpty()) {
            throw new IllegalArgumentException("the registry already has " + prefix + "* with the name \"" + name
                    + "\": choose another name, or close the binder that added them");
        }
        bound.computeIfAbsent(registry, key -> definitions.stream().map(meter -> meter.apply(key)).toList());
    }

    /** Takes the meters out of every registry, which frees the name. The pool or the cache stays open. */
    @Override
    public synchronized void close() {
        bound.forEach((registry, meters) -> meters.forEach(Runnable::run));
        bound.clear();
    }
}
