package io.lazyfree.spark;

import com.codahale.metrics.Gauge;
import com.codahale.metrics.MetricRegistry;
import io.lazyfree.GpuPool;
import io.lazyfree.PoolStats;
import io.lazyfree.internal.adapters.SharedPools;
import io.lazyfree.tasks.Budget;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;
import java.util.function.ToLongFunction;

/** The pool on one of an executor's GPUs, what its tasks share, and what Spark's metrics show of it. */
final class MeteredPool {
    private static final Map<String, ToLongFunction<PoolStats>> LEVELS = Map.of(
            "liveBytes", PoolStats::liveBytes,
            "reservedBytes", PoolStats::reservedBytes,
            "hostBytes", PoolStats::hostBytes,
            "waiting", PoolStats::waiting);

    private static final Map<String, ToLongFunction<PoolStats>> TOTALS = Map.ofEntries(
            Map.entry("peakLiveBytes", PoolStats::peakLiveBytes),
            Map.entry("peakReservedBytes", PoolStats::peakReservedBytes),
            Map.entry("peakHostBytes", PoolStats::peakHostBytes),
            Map.entry("allocations", PoolStats::allocations),
            Map.entry("frees", PoolStats::frees),
            Map.entry("reuses", PoolStats::reuses),
            Map.entry("driverCalls", PoolStats::driverCalls),
            Map.entry("remaps", PoolStats::remaps),
            Map.entry("outOfMemoryErrors", PoolStats::outOfMemoryErrors),
            Map.entry("failures", PoolStats::failures),
            Map.entry("doubleFrees", PoolStats::doubleFrees),
            Map.entry("invalidFrees", PoolStats::invalidFrees),
            Map.entry("spills", PoolStats::spills),
            Map.entry("timeWaitedMillis", stats -> stats.timeWaited().toMillis()),
            Map.entry("rollbacks", PoolStats::rollbacks),
            Map.entry("splits", PoolStats::splits),
            Map.entry("spilledBytes", PoolStats::spilledBytes),
            Map.entry("restoredBytes", PoolStats::restoredBytes));

    final Gpu gpu;
    final GpuPool pool;
    /** It has a child for each task. */
    final Budget budget;
    final Admission admission;
    final Watchdog watchdog = new Watchdog();

    private final LongAdder reclaimedBlocks = new LongAdder();
    private final LongAdder reclaimedBytes = new LongAdder();
    private PoolStats latest;

    MeteredPool(Gpu gpu, GpuPool pool, Duration maxWait) {
        this.gpu = gpu;
        this.pool = pool;
        this.budget = Budget.of(pool, "spark", Long.MAX_VALUE);
        this.budget.setMaxWait(maxWait);
        this.admission = new Admission(maxWait);
        this.latest = pool.stats();
    }

    void publish(MetricRegistry registry) {
        LEVELS.forEach((name, level) -> gauge(registry, name, () -> pool.isClosed() ? 0 : level.applyAsLong(read())));
        TOTALS.forEach((name, total) -> gauge(registry, name, () -> total.applyAsLong(read())));
        gauge(registry, "reclaimedBlocks", reclaimedBlocks::sum);
        gauge(registry, "reclaimedBytes", reclaimedBytes::sum);
    }

    private void gauge(MetricRegistry registry, String name, LongSupplier value) {
        Gauge<Long> gauge = value::getAsLong;
        registry.register(MetricRegistry.name(gpu.name(), name), gauge);
    }

    void countReclaimed(long bytes) {
        reclaimedBlocks.increment();
        reclaimedBytes.add(bytes);
    }

    /** Sinks go on reporting after the plugin has shut down, and then get the final counts. */
    private synchronized PoolStats read() {
        try {
            latest = pool.stats();
        } catch (IllegalStateException e) {
            if (!pool.isClosed()) {
                throw e;
            }
        }
        return latest;
    }

    void close() {
        read();
        watchdog.close();
        budget.close();
        // Other libraries go on using the agent's pool.
        if (SharedPools.current().flatMap(agent -> agent.ifOpen(gpu.ordinal())).orElse(null) != pool) {
            pool.close();
        }
    }
}
