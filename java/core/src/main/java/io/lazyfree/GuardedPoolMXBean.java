package io.lazyfree;

/**
 * The JMX interface of a pool that the Java agent has created. The agent holds back all other work on the GPU while
 * such a pool goes to sleep or wakes, so an operator can call these methods at any moment. Do not implement this
 * interface, because methods may be added.
 */
public interface GuardedPoolMXBean extends GpuPoolMXBean {
    /** {@return {@link GpuPool#isAsleep}} */
    boolean isAsleep();

    /** Calls {@link GpuPool#sleep}. */
    void sleep();

    /** Calls {@link GpuPool#wake}. */
    void wake();
}
