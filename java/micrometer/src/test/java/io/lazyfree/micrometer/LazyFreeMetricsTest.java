package io.lazyfree.micrometer;

import static java.util.Map.entry;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.DoubleFreeException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.PoolStats;
import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Measurement;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.MockClock;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import io.micrometer.core.instrument.simple.SimpleConfig;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.lang.ref.WeakReference;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LazyFreeMetricsTest {
    private final MockClock clock = new MockClock();
    private final MeterRegistry registry = new SimpleMeterRegistry(SimpleConfig.DEFAULT, clock);
    private final GpuPool pool = GpuPool.builder().simulated(1L << 30).limit(512 << 20).build();

    @AfterEach
    void closePool() {
        pool.close();
    }

    @Test
    void aRegistryKeepsNoPoolThatWasDropped() {
        GpuPool dropped = GpuPool.builder().simulated(1L << 30).build();
        dropped.free(dropped.allocate(8));
        LazyFreeMetrics.of(dropped, "dropped").bindTo(registry);
        WeakReference<GpuPool> weak = new WeakReference<>(dropped);
        dropped = null;
        System.gc();
        assertThat(weak.get()).isNull();
        assertThat(values("lazyfree.pool.", "dropped"))
                .contains(entry("reserved", 0L), entry("allocations", 1L), entry("tags", 0L));
    }

    @Test
    void metersFollowAPoolThoughTheBinderIsCollected() {
        LazyFreeMetrics.of(pool, "main").bindTo(registry);
        System.gc();
        pool.allocate(1000);
        long freed = pool.allocate(64 << 20);
        pool.free(freed);
        assertThatThrownBy(() -> pool.free(freed)).isInstanceOf(DoubleFreeException.class);
        assertThatThrownBy(() -> pool.allocate(2L << 30)).isInstanceOf(GpuOutOfMemoryException.class);
        pool.trim();

        PoolStats stats = pool.stats();
        assertThat(values("lazyfree.pool.", "main")).containsOnly(
                entry("live", 1000L), entry("live.peak", 1000L + (64 << 20)),
                entry("reserved", stats.reservedBytes()), entry("reserved.peak", stats.peakReservedBytes()),
                entry("host", 0L), entry("host.peak", 0L),
                entry("allocations", 2L), entry("frees", 1L), entry("reuses", stats.reuses()),
                entry("driver.calls", stats.driverCalls()), entry("remaps", stats.remaps()),
                entry("out.of.memory", 1L), entry("double.frees", 1L), entry("invalid.frees", 0L), entry("spills", 0L),
                entry("failures", 1L), entry("limit", 512L << 20), entry("device.free", pool.deviceFreeBytes()),
                entry("tags", 1L), entry("budgets", 0L), entry("waiting", 0L), entry("time.waited", 0L),
                entry("rollbacks", 0L), entry("splits", 0L), entry("spilled", 0L), entry("restored", 0L));
        assertThat(registry.get("lazyfree.pool.live").gauge().getId().getBaseUnit()).isEqualTo("bytes");
    }

    @Test
    void aClosedPoolHoldsNothingAndKeepsItsCounts() {
        LazyFreeMetrics.of(pool, "main").bindTo(registry);
        pool.allocate(1000);
        assertThat(values("lazyfree.pool.", "main")).contains(entry("live", 1000L));
        pool.close();
        assertThat(values("lazyfree.pool.", "main")).contains(
                entry("live", 0L), entry("reserved", 0L), entry("live.peak", 1000L), entry("allocations", 1L),
                entry("tags", 0L), entry("tag.live", 0L));
        assertThat(registry.get("lazyfree.pool.device.free").gauge().value()).isNaN();
    }

    @Test
    void tagsHaveGaugesWhileTheyHoldMemoryAndBudgetsIfTheyLast() {
        Set<String> series = new HashSet<>();
        registry.config().onMeterAdded(meter -> series.add(meter.getId().getTag("budget")));
        LazyFreeMetrics binder = LazyFreeMetrics.of(pool, "main");
        binder.bindTo(registry);
        int meters = registry.getMeters().size();
        for (int task = 0; task < 100; task++) {
            String name = "task \"" + task + "\"";
            try (Budget budget = Budget.of(pool, name, 1000); BufferScope scope = budget.scope()) {
                scope.buffer(task + 1, GpuStream.DEFAULT, AllocationTag.of(name));
                scrape();
                scrape();
                assertThat(registry.get("lazyfree.pool.tag.live").tags("name", "main", "tag", name).gauge().value())
                        .isEqualTo(task + 1);
                clock.addSeconds(30);
            }
        }
        assertThat(series).filteredOn(Objects::nonNull).hasSize(8);
        try (BufferScope scope = Budget.of(pool, "tenant", 4096).scope()) {
            scope.buffer(4096);
            for (int minute = 0; minute < 12; minute++) {
                scrape();
                clock.addSeconds(60);
            }
            assertThat(registry.get("lazyfree.pool.budget.used").tag("budget", "tenant").gauge().value())
                    .isEqualTo(4096);
        }
        assertThat(registry.getMeters()).hasSizeLessThanOrEqualTo(meters + 2 * 6);
        binder.close();
        assertThat(registry.getMeters()).isEmpty();
    }

    @Test
    void metersFollowTasksAndStores(@TempDir Path directory) {
        LazyFreeMetrics.of(pool, "main").bindTo(registry);
        Budget job = Budget.of(pool, "job", 4096);
        try (SpillStore store = SpillStore.create(pool, 0, directory); BufferScope scope = job.scope()) {
            job.injectRetries(3);
            job.run(8192, bytes -> List.of(bytes / 2, bytes / 2), (work, bytes) -> store.add(work.buffer(bytes)))
                    .get(0).copyTo(new byte[100], 0);
            scope.buffer(4096);
            scope.bufferAsync(4096);
            assertThat(values("lazyfree.pool.", "main")).contains(entry("waiting", 1L), entry("rollbacks", 3L),
                    entry("splits", 1L), entry("spilled", 8192L), entry("restored", 100L));
        }
        assertThat(registry.get("lazyfree.pool.time.waited").functionCounter().count())
                .isEqualTo(pool.stats().timeWaited().toNanos() / 1e9).isPositive();
    }

    @Test
    void aScrapeReadsAllRowsAtOnce() {
        AtomicLong readings = new AtomicLong();
        Breakdown rows = new Breakdown(registry, () -> {
            long reading = readings.incrementAndGet();
            return IntStream.range(0, 50).boxed().collect(Collectors.toMap(String::valueOf, key -> reading));
        }, Duration.ZERO, (key, bytes) -> Gauge.builder("row", bytes).tag("key", key));
        Gauge.builder("rows", rows::count).register(registry);
        for (int scrape = 0; scrape < 10; scrape++) {
            scrape();
        }
        // A stalled machine may make a reading go stale in mid-scrape.
        assertThat(readings.get()).isBetween(10L, 20L);
    }

    private void scrape() {
        registry.getMeters().forEach(meter -> meter.measure().forEach(Measurement::getValue));
    }

    @Test
    void metersFollowACacheToItsClose() {
        try (LazyFreeCache cache = LazyFreeCache.create(1000, (address, size) -> { })) {
            LazyFreeMetrics.of(cache, "idle").bindTo(registry);
            for (int i = 1; i <= 6; i++) {
                cache.add(i * 4096L, 200);
            }
            cache.takeExact(200);
            cache.takeAtLeast(100);
            cache.takeAtLeast(100);
            cache.takeExact(300);
            assertThat(values("lazyfree.cache.", "idle")).containsOnly(
                    entry("held", 400L), entry("blocks", 2L), entry("exact.hits", 1L), entry("min.size.hits", 2L),
                    entry("misses", 1L), entry("evictions", 1L), entry("double.frees", 0L));
        }
        assertThat(values("lazyfree.cache.", "idle"))
                .contains(entry("held", 0L), entry("blocks", 0L), entry("min.size.hits", 2L));
    }

    @Test
    void aNameIsTakenUntilItsBinderIsClosed() {
        LazyFreeMetrics first = LazyFreeMetrics.of(pool, "main");
        first.bindTo(registry);
        try (GpuPool next = GpuPool.builder().simulated(1L << 30).build()) {
            next.allocate(512);
            LazyFreeMetrics second = LazyFreeMetrics.of(next, "main");
            assertThatIllegalArgumentException().isThrownBy(() -> second.bindTo(registry))
                    .withMessageContaining("\"main\"");
            LazyFreeMetrics.of(pool, "other").bindTo(registry);
            first.close();
            second.bindTo(registry);
            assertThat(values("lazyfree.pool.", "main")).contains(entry("live", 512L));
            assertThat(values("lazyfree.pool.", "other")).contains(entry("live", 0L));
        }
    }

    @Test
    void oneBinderMayReachARegistryTwice() {
        try (LazyFreeMetrics binder = LazyFreeMetrics.of(pool, "main")) {
            binder.bindTo(new CompositeMeterRegistry().add(registry));
            binder.bindTo(registry);
            binder.bindTo(registry);
            pool.allocate(256);
            assertThat(values("lazyfree.pool.", "main")).contains(entry("allocations", 1L));
        }
        assertThat(registry.getMeters()).isEmpty();
    }

    @Test
    void aBlankNameAndAClosedPoolAreRefused() {
        assertThatIllegalArgumentException().isThrownBy(() -> LazyFreeMetrics.of(pool, " "))
                .withMessageContaining("blank");
        pool.close();
        assertThatIllegalStateException().isThrownBy(() -> LazyFreeMetrics.of(pool, "main"))
                .withMessageContaining("closed");
    }

    private Map<String, Long> values(String prefix, String name) {
        return registry.getMeters().stream().filter(meter -> name.equals(meter.getId().getTag("name")))
                .collect(Collectors.toMap(meter -> meter.getId().getName().replace(prefix, ""),
                        meter -> (long) meter.measure().iterator().next().getValue()));
    }
}
