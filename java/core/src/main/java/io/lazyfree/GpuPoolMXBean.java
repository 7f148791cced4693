package io.lazyfree;

/**
 * A pool's counters in JMX, as {@code io.lazyfree:type=GpuPool,name=}<i>name</i>. See
 * {@link GpuPoolBuilder#jmxName}. Methods may be added, so do not implement it.
 */
public interface GpuPoolMXBean {
    /** {@return {@link PoolStats#liveBytes}} */
    long getLiveBytes();

    /** {@return {@link PoolStats#reservedBytes}} */
    long getReservedBytes();

    /** {@return {@link PoolStats#peakLiveBytes}} */
    long getPeakLiveBytes();

    /** {@return {@link PoolStats#peakReservedBytes}} */
    long getPeakReservedBytes();

    /** {@return {@link PoolStats#allocations}} */
    long getAllocations();

    /** {@return {@link PoolStats#frees}} */
    long getFrees();

    /** {@return {@link PoolStats#reuses}} */
    long getReuses();

    /** {@return {@link PoolStats#driverCalls}} */
    long getDriverCalls();

    /** {@return {@link PoolStats#remaps}} */
    long getRemaps();

    /** {@return {@link PoolStats#outOfMemoryErrors}} */
    long getOutOfMemoryErrors();

    /** {@return {@link PoolStats#doubleFrees}} */
    long getDoubleFrees();

    /** {@return {@link PoolStats#invalidFrees}} */
    long getInvalidFrees();

    /** {@return {@link PoolStats#spills}} */
    long getSpills();
}
