package io.lazyfree;

/**
 * What JMX shows of a pool that the Java agent has made. The agent holds back all other work on the GPU meanwhile, so
 * an operator can put such a pool to sleep at any moment. Methods may be added, so do not implement it.
 */
public interface GuardedPoolMXBean extends GpuPoolMXBean {
    /** {@return {@link GpuPool#isAsleep}} */
    boolean isAsleep();

    /** Calls {@link GpuPool#sleep}. */
    void sleep();

    /** Calls {@link GpuPool#wake}. */
    void wake();
}
