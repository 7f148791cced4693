package io.lazyfree.compatibility;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.codahale.metrics.MetricRegistry;
import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.micrometer.LazyFreeMetrics;
import io.lazyfree.spark.LazyFreePlugin;
import io.lazyfree.tasks.Budget;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Proxy;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Stream;
import javax.management.MBeanAttributeInfo;
import javax.management.MBeanInfo;
import javax.management.MBeanOperationInfo;
import javax.management.ObjectName;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import org.apache.spark.SparkConf;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What dashboards know of the latest release. A new one adds names, and none is ever changed. */
class MetricNamesTest {
    private final GpuPoolBuilder builder = GpuPool.builder().simulated(1 << 30);

    private static String[] names(String template, String words) {
        return Stream.of(words.split(" ")).map(template::formatted).toArray(String[]::new);
    }

    @Test
    void micrometer() {
        SimpleMeterRegistry registry = new SimpleMeterRegistry();
        try (GpuPool pool = builder.build(); LazyFreeCache cache = LazyFreeCache.create(0, (address, size) -> { });
                BufferScope scope = Budget.of(pool, "job", 8).scope()) {
            scope.buffer(8, GpuStream.DEFAULT, AllocationTag.of("weights"));
            LazyFreeMetrics.of(pool, "x").bindTo(registry);
            LazyFreeMetrics.of(cache, "x").bindTo(registry);
        }
        assertThat(registry.get("lazyfree.pool.live").tag("name", "x").gauge().getId().getBaseUnit())
                .isEqualTo("bytes");
        assertThat(registry.find("lazyfree.pool.tag.live").tag("tag", "weights").gauge()).isNotNull();
        assertThat(registry.find("lazyfree.pool.budget.used").tag("budget", "job").gauge()).isNotNull();
        assertThat(registry.getMeters()).extracting(meter -> meter.getId().getType() + " " + meter.getId().getName())
                .contains(names("GAUGE lazyfree.pool.%s", "live reserved live.peak reserved.peak limit device.free"
                        + " tags budgets"))
                .contains(names("COUNTER lazyfree.pool.%s", "allocations frees reuses driver.calls remaps"
                        + " out.of.memory double.frees invalid.frees spills failures"))
                .contains(names("GAUGE lazyfree.cache.%s", "held blocks"))
                .contains(names("COUNTER lazyfree.cache.%s", "exact.hits min.size.hits misses evictions double.frees"));
    }

    @Test
    void jmx() throws Exception {
        GpuPool pool = builder.jmxName("x").build();
        try (pool) {
            MBeanInfo bean = ManagementFactory.getPlatformMBeanServer()
                    .getMBeanInfo(new ObjectName("io.lazyfree:type=GpuPool,name=x"));
            assertThat(bean.getOperations()).extracting(MBeanOperationInfo::getName).contains("trim", "dump");
            assertThat(bean.getAttributes()).extracting(MBeanAttributeInfo::getName)
                    .contains(names("%s", "LiveBytes ReservedBytes PeakLiveBytes PeakReservedBytes Allocations Frees"
                            + " Reuses DriverCalls Remaps OutOfMemoryErrors DoubleFrees InvalidFrees Spills"
                            + " Failures LimitBytes DeviceFreeBytes LiveBytesByTag UsedBytesByBudget"));
        }
    }

    @Test
    void flightRecorder(@TempDir Path folder) throws Exception {
        Path file = folder.resolve("events.jfr");
        try (Recording recording = new Recording(); GpuPool pool = builder.limit(12 << 20).build()) {
            recording.start();
            long first = pool.allocate(4 << 20);
            long second = pool.allocate(6 << 20);
            pool.free(first);
            long moved = pool.allocate(6 << 20);
            pool.addSpillHandler(bytes -> false);
            assertThatThrownBy(() -> pool.allocate(2 << 20)).isInstanceOf(GpuOutOfMemoryException.class);
            recording.dump(file);
            pool.free(second);
            pool.free(moved);
        }
        assertThat(RecordingFile.readAllEvents(file).stream().flatMap(event -> event.getFields().stream()
                .map(field -> event.getEventType().getName() + " " + field.getName())))
                .contains(names("io.lazyfree.Growth %s", "pool bytes reservedBytes driverTime"))
                .contains(names("io.lazyfree.Remap %s", "pool bytes reservedBytes driverTime"))
                .contains(names("io.lazyfree.Spill %s", "pool neededBytes freedSomething handlerTime"))
                .contains(names("io.lazyfree.OutOfMemory %s", "pool requestedBytes liveBytes verdict report"));
    }

    @Test
    void sparkWithItsProperties() {
        MetricRegistry registry = new MetricRegistry();
        SparkConf conf = new SparkConf(false).set("spark.lazyfree.simulated", "1g").set("spark.lazyfree.device", "3")
                .set("spark.lazyfree.maxWait", "10min").set("spark.lazyfree.name", "etl");
        Map<String, Object> answers =
                Map.of("conf", conf, "executorID", "driver", "resources", Map.of(), "metricRegistry", registry);
        ExecutorPlugin plugin = new LazyFreePlugin().executorPlugin();
        plugin.init((PluginContext) Proxy.newProxyInstance(getClass().getClassLoader(),
                new Class<?>[] {PluginContext.class}, (self, method, args) -> answers.get(method.getName())), Map.of());
        plugin.shutdown();
        assertThat(registry.getGauges()).containsKeys(names("gpu3.%s", "liveBytes reservedBytes peakLiveBytes"
                + " peakReservedBytes allocations frees reuses driverCalls remaps outOfMemoryErrors doubleFrees"
                + " invalidFrees spills failures reclaimedBlocks reclaimedBytes"));
    }
}
