package io.lazyfree.micrometer;

import static java.util.Map.entry;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.DoubleFreeException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.PoolStats;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.util.Map;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class LazyFreeMetricsTest {
    private final MeterRegistry registry = new SimpleMeterRegistry();
    private final GpuPool pool = GpuPool.builder().simulated(1L << 30).build();

    @AfterEach
    void closePool() {
        pool.close();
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
                entry("allocations", 2L), entry("frees", 1L), entry("reuses", stats.reuses()),
                entry("driver.calls", stats.driverCalls()), entry("remaps", stats.remaps()),
                entry("out.of.memory", 1L), entry("double.frees", 1L), entry("invalid.frees", 0L), entry("spills", 0L));
        assertThat(registry.get("lazyfree.pool.live").gauge().getId().getBaseUnit()).isEqualTo("bytes");
    }

    @Test
    void aClosedPoolHoldsNothingAndKeepsItsCounts() {
        LazyFreeMetrics.of(pool, "main").bindTo(registry);
        pool.allocate(1000);
        assertThat(values("lazyfree.pool.", "main")).contains(entry("live", 1000L));
        pool.close();
        assertThat(values("lazyfree.pool.", "main")).contains(
                entry("live", 0L), entry("reserved", 0L), entry("live.peak", 1000L), entry("allocations", 1L));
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
