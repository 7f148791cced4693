package io.lazyfree;

import java.util.Map;

/**
 * A pool's counters in JMX, under {@code io.lazyfree:type=GpuPool,name=}<i>name</i>. See
 * {@link GpuPoolBuilder#jmxName}.
 *
 * <p>Do not implement this interface, because methods may be added. Its default methods throw
 * {@link UnsupportedOperationException}, and the pool's own bean overrides them all.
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

    /** {@return {@link PoolStats#failures}} */
    default long getFailures() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#hostBytes}} */
    default long getHostBytes() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#peakHostBytes}} */
    default long getPeakHostBytes() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#waiting}} */
    default long getWaiting() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#timeWaited}, in milliseconds} */
    default long getTimeWaitedMillis() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#rollbacks}} */
    default long getRollbacks() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#splits}} */
    default long getSplits() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#spilledBytes}} */
    default long getSpilledBytes() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link PoolStats#restoredBytes}} */
    default long getRestoredBytes() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link GpuPool#limit}, or -1 if there is none} */
    default long getLimitBytes() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link GpuPool#deviceFreeBytes}, or -1 if the driver does not answer} */
    default long getDeviceFreeBytes() {
        throw new UnsupportedOperationException();
    }

    /** {@return the bytes of {@link GpuPool#liveByTag}} It visits every block. */
    default Map<String, Long> getLiveBytesByTag() {
        throw new UnsupportedOperationException();
    }

    /** {@return {@link GpuPool#usedByBudget}} */
    default Map<String, Long> getUsedBytesByBudget() {
        throw new UnsupportedOperationException();
    }

    /** Calls {@link GpuPool#trim}, and returns the number of bytes that went back to the driver. */
    default long trim() {
        throw new UnsupportedOperationException();
    }

    /**
     * Calls {@link GpuPool#dump}.
     *
     * @param file a path on the pool's host, or an empty text for that of its flight recorder
     * @return the absolute path of the file that was written
     */
    default String dump(String file) {
        throw new UnsupportedOperationException();
    }
}
