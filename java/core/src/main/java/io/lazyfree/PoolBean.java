package io.lazyfree;

import io.lazyfree.internal.observe.Beans;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import javax.management.JMException;
import javax.management.ObjectName;
import org.jspecify.annotations.Nullable;

/** A pool's entry in the platform's MBean server. No attribute throws, or a scrape would lose the others. */
final class PoolBean implements GuardedPoolMXBean {
    private final GpuPool pool;
    private final long limit;
    private volatile PoolStats latest;

    private PoolBean(GpuPool pool) {
        this.pool = pool;
        this.limit = pool.limit() == Long.MAX_VALUE ? -1 : pool.limit();
        this.latest = pool.stats();
    }

    /** Returns the action that takes the entry out again. */
    static Runnable register(GpuPool pool, String name, boolean isGuarded) {
        try {
            String value = name.matches("[\\w.-]+") ? name : ObjectName.quote(name);
            ObjectName id = new ObjectName("io.lazyfree:type=GpuPool,name=" + value);
            PoolBean bean = new PoolBean(pool);
            return isGuarded ? Beans.add(bean, GuardedPoolMXBean.class, id) : Beans.add(bean, GpuPoolMXBean.class, id);
        } catch (JMException e) {
            throw new IllegalArgumentException("cannot show the pool in JMX as \"" + name + "\": " + e, e);
        }
    }

    @Override
    public long getLiveBytes() {
        return stats().liveBytes();
    }

    @Override
    public long getReservedBytes() {
        return stats().reservedBytes();
    }

    @Override
    public long getPeakLiveBytes() {
        return stats().peakLiveBytes();
    }

    @Override
    public long getPeakReservedBytes() {
        return stats().peakReservedBytes();
    }

    @Override
    public long getHostBytes() {
        return stats().hostBytes();
    }

    @Override
    public long getPeakHostBytes() {
        return stats().peakHostBytes();
    }

    @Override
    public long getAllocations() {
        return stats().allocations();
    }

    @Override
    public long getFrees() {
        return stats().frees();
    }

    @Override
    public long getReuses() {
        return stats().reuses();
    }

    @Override
    public long getDriverCalls() {
        return stats().driverCalls();
    }

    @Override
    public long getRemaps() {
        return stats().remaps();
    }

    @Override
    public long getOutOfMemoryErrors() {
        return stats().outOfMemoryErrors();
    }

    @Override
    public long getDoubleFrees() {
        return stats().doubleFrees();
    }

    @Override
    public long getInvalidFrees() {
        return stats().invalidFrees();
    }

    @Override
    public long getSpills() {
        return stats().spills();
    }

    @Override
    public long getFailures() {
        return stats().failures();
    }

    @Override
    public long getWaiting() {
        return stats().waiting();
    }

    @Override
    public long getTimeWaitedMillis() {
        return stats().timeWaited().toMillis();
    }

    @Override
    public long getRollbacks() {
        return stats().rollbacks();
    }

    @Override
    public long getSplits() {
        return stats().splits();
    }

    @Override
    public long getSpilledBytes() {
        return stats().spilledBytes();
    }

    @Override
    public long getRestoredBytes() {
        return stats().restoredBytes();
    }

    @Override
    public long getLimitBytes() {
        return limit;
    }

    @Override
    public long getDeviceFreeBytes() {
        return read(pool::deviceFreeBytes, -1L);
    }

    @Override
    public Map<String, Long> getLiveBytesByTag() {
        Map<String, Long> bytes = new LinkedHashMap<>();
        for (TagUsage usage : read(pool::liveByTag, List.<TagUsage>of())) {
            bytes.merge(usage.tag(), usage.bytes(), Long::sum);
        }
        return bytes;
    }

    @Override
    public Map<String, Long> getUsedBytesByBudget() {
        return read(pool::usedByBudget, Map.of());
    }

    @Override
    public boolean isAsleep() {
        return read(pool::isAsleep, false);
    }

    @Override
    public long trim() {
        try {
            return pool.trim();
        } catch (GpuDriverException e) {
            throw forConsole(e);
        }
    }

    @Override
    public void sleep() {
        swap(pool::sleep);
    }

    @Override
    public void wake() {
        swap(pool::wake);
    }

    private static void swap(Runnable operation) {
        try {
            operation.run();
        } catch (GpuDriverException | GpuOutOfMemoryException e) {
            throw forConsole(e);
        }
    }

    /** A console in another JVM could not load the library's own classes, not even as a cause. */
    private static RuntimeException forConsole(RuntimeException e) {
        return new IllegalStateException(e.toString());
    }

    @Override
    public String dump(@Nullable String file) {
        Path written = file == null || file.isBlank() ? pool.buffers.open().dump(null) : pool.dump(Path.of(file));
        return written.toAbsolutePath().toString();
    }

    private PoolStats stats() {
        PoolStats now = read(pool::stats, latest);
        latest = now;
        return now;
    }

    private static <T> T read(Supplier<T> source, T otherwise) {
        try {
            return source.get();
        } catch (GpuDriverException | IllegalStateException faultedOrClosing) {
            return otherwise;
        }
    }
}
