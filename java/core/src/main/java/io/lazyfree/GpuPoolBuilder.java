package io.lazyfree;

import java.nio.file.Path;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Settings for a {@link GpuPool}. Without any, it serves device memory on GPU 0 and has no limit. */
public final class GpuPoolBuilder {
    private static final long UNSET = -1;

    private int ordinal;
    private long simulated = UNSET;
    private AllocationStrategy strategy = AllocationStrategy.POOL;
    private MemoryKind kind = MemoryKind.DEVICE;
    private long limit = UNSET;
    private double limitShare = UNSET;
    private long initialSize = UNSET;
    private double initialShare = UNSET;
    private long headroom = UNSET;
    private long maxIdle = UNSET;
    private boolean debug;
    private boolean poison;
    private @Nullable Path trace;
    private @Nullable String jmxName;

    GpuPoolBuilder() {}

    /**
     * Uses a GPU.
     *
     * @param ordinal its number, counted from 0 as CUDA does
     * @return this builder
     */
    public GpuPoolBuilder device(int ordinal) {
        this.ordinal = (int) Failures.requireSize(ordinal, "the device ordinal");
        this.simulated = UNSET;
        return this;
    }

    /**
     * Uses a simulated device, which needs no GPU. Its addresses mean nothing to a real one.
     *
     * @param capacity its memory in bytes; the host provides only what is written to
     * @return this builder
     */
    public GpuPoolBuilder simulated(long capacity) {
        this.simulated = Failures.requireSize(capacity, "the capacity");
        return this;
    }

    /**
     * Chooses who does the allocating.
     *
     * @param strategy {@link AllocationStrategy#POOL} by default
     * @return this builder
     */
    public GpuPoolBuilder strategy(AllocationStrategy strategy) {
        this.strategy = Objects.requireNonNull(strategy, "strategy");
        return this;
    }

    /**
     * Chooses the kind of memory.
     *
     * @param kind {@link MemoryKind#DEVICE} by default
     * @return this builder
     */
    public GpuPoolBuilder memory(MemoryKind kind) {
        this.kind = Objects.requireNonNull(kind, "kind");
        return this;
    }

    /**
     * Caps what the pool holds from the driver, which it takes in steps of 2 MiB.
     *
     * @param bytes the limit
     * @return this builder
     */
    public GpuPoolBuilder limit(long bytes) {
        this.limit = Failures.requireSize(bytes, "the limit");
        this.limitShare = UNSET;
        return this;
    }

    /**
     * Sets the limit to a share of the memory that is free when the pool is built.
     *
     * @param share above 0 and at most 1
     * @return this builder
     */
    public GpuPoolBuilder limitShare(double share) {
        this.limitShare = requireShare(share);
        return this;
    }

    /**
     * Takes memory from the driver at once, instead of on demand.
     *
     * @param bytes how much
     * @return this builder
     */
    public GpuPoolBuilder initialSize(long bytes) {
        this.initialSize = Failures.requireSize(bytes, "the initial size");
        this.initialShare = UNSET;
        return this;
    }

    /**
     * Sets the initial size to a share of the memory that is free when the pool is built.
     *
     * @param share above 0 and at most 1
     * @return this builder
     */
    public GpuPoolBuilder initialShare(double share) {
        this.initialShare = requireShare(share);
        return this;
    }

    /**
     * Leaves memory free on the device, for libraries that allocate for themselves.
     *
     * @param bytes by default a 64th of the device, at most 256 MiB
     * @return this builder
     */
    public GpuPoolBuilder headroom(long bytes) {
        this.headroom = Failures.requireSize(bytes, "the headroom");
        return this;
    }

    /**
     * Returns memory to the driver whenever a free leaves too much idle. Such a free waits for the GPU.
     *
     * @param bytes the cap; there is none by default
     * @return this builder
     */
    public GpuPoolBuilder maxIdle(long bytes) {
        this.maxIdle = Failures.requireSize(bytes, "the cap on idle bytes");
        return this;
    }

    /**
     * Adds stack traces to leak and double-free reports, and delays reuse so that stale frees are caught.
     *
     * @param debug off by default, since it is slow
     * @return this builder
     */
    public GpuPoolBuilder debug(boolean debug) {
        this.debug = debug;
        return this;
    }

    /**
     * Fills each block with {@code 0xFF} before handing it out, so that a read before a write gives NaN. Blocks that
     * are allocated on a capturing stream, or on the default one during a capture, are left alone.
     *
     * @param poison off by default, since it queues a fill for each allocation
     * @return this builder
     */
    public GpuPoolBuilder poison(boolean poison) {
        this.poison = poison;
        return this;
    }

    /**
     * Records every allocation and free, in RMM's log format. A failed write stops the recording with a warning.
     *
     * @param file one that does not exist yet, or is empty
     * @return this builder
     */
    public GpuPoolBuilder recordTrace(Path file) {
        this.trace = Objects.requireNonNull(file, "file");
        return this;
    }

    /**
     * Shows the counters as a {@link GpuPoolMXBean} until the pool is closed.
     *
     * @param name one that no other open pool has
     * @return this builder
     */
    public GpuPoolBuilder jmxName(String name) {
        this.jmxName = Objects.requireNonNull(name, "name");
        return this;
    }

    /**
     * Makes a setting from text, as found in a configuration file.
     *
     * @param name {@code device}, {@code simulated}, {@code strategy}, {@code memory}, {@code limit},
     *     {@code initialSize}, {@code headroom}, {@code maxIdle}, {@code debug}, {@code poison}, {@code trace} or
     *     {@code jmxName}
     * @param value sizes as {@link ByteSize#parse} reads them; the limit and the initial size also as {@code 80%}
     * @return this builder
     * @throws IllegalArgumentException naming the valid choices, if the name or the value is not one
     */
    public GpuPoolBuilder option(String name, String value) {
        PoolOptions.apply(this, name, value);
        return this;
    }

    /**
     * Opens the device and creates the pool.
     *
     * @return a pool, which the caller closes
     * @throws GpuDriverException if there is no such GPU, or no driver
     * @throws IllegalArgumentException if the settings contradict each other or the device
     * @throws UnsupportedOperationException if the native library cannot be loaded, or the device lacks the strategy
     */
    public GpuPool build() {
        NativeLoader.load();
        long[] settings = {
            ordinal, simulated, strategy.ordinal(), kind.ordinal(), limit, initialSize, headroom, maxIdle,
            debug ? 1 : 0, poison ? 1 : 0,
        };
        String file = trace == null ? null : trace.toString();
        GpuPool pool = new GpuPool(Native.poolCreate(settings, limitShare, initialShare, file), debug);
        try {
            if (trace != null) {
                pool.flushTraceAtExit();
            }
            if (jmxName != null) {
                pool.onClose(PoolBean.register(pool, jmxName));
            }
            return pool;
        } catch (RuntimeException e) {
            pool.close();
            throw e;
        }
    }

    private static double requireShare(double share) {
        if (share > 0 && share <= 1) {
            return share;
        }
        throw new IllegalArgumentException("a share must be above 0 and at most 1 (100%), but is " + share);
    }
}
