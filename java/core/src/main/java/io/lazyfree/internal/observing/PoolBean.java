package io.lazyfree.internal.observing;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolMXBean;
import java.lang.management.ManagementFactory;
import javax.management.JMException;
import javax.management.ObjectName;

/** A pool's entry in the platform's MBean server. */
public final class PoolBean implements GpuPoolMXBean {
    private final GpuPool pool;

    private PoolBean(GpuPool pool) {
        this.pool = pool;
    }

    /** Returns the action that takes the entry out again. */
    public static Runnable register(GpuPool pool, String name) {
        try {
            String value = name.matches("[\\w.-]+") ? name : ObjectName.quote(name);
            ObjectName id = new ObjectName("io.lazyfree:type=GpuPool,name=" + value);
            ManagementFactory.getPlatformMBeanServer().registerMBean(new PoolBean(pool), id);
            return () -> unregister(id);
        } catch (JMException e) {
            throw new IllegalArgumentException("cannot show the pool in JMX as \"" + name + "\": " + e, e);
        }
    }

    private static void unregister(ObjectName id) {
        try {
            ManagementFactory.getPlatformMBeanServer().unregisterMBean(id);
        } catch (JMException e) {
            Logs.log(System.Logger.Level.DEBUG, "someone else took " + id + " out of JMX", e);
        }
    }

    @Override
    public long getLiveBytes() {
        return pool.stats().liveBytes();
    }

    @Override
    public long getReservedBytes() {
        return pool.stats().reservedBytes();
    }

    @Override
    public long getPeakLiveBytes() {
        return pool.stats().peakLiveBytes();
    }

    @Override
    public long getPeakReservedBytes() {
        return pool.stats().peakReservedBytes();
    }

    @Override
    public long getAllocations() {
        return pool.stats().allocations();
    }

    @Override
    public long getFrees() {
        return pool.stats().frees();
    }

    @Override
    public long getReuses() {
        return pool.stats().reuses();
    }

    @Override
    public long getDriverCalls() {
        return pool.stats().driverCalls();
    }

    @Override
    public long getRemaps() {
        return pool.stats().remaps();
    }

    @Override
    public long getOutOfMemoryErrors() {
        return pool.stats().outOfMemoryErrors();
    }

    @Override
    public long getDoubleFrees() {
        return pool.stats().doubleFrees();
    }

    @Override
    public long getInvalidFrees() {
        return pool.stats().invalidFrees();
    }

    @Override
    public long getSpills() {
        return pool.stats().spills();
    }
}
