package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativePool;
import io.lazyfree.internal.options.PoolOption;
import io.lazyfree.internal.options.SleepGuard;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** Settings for a {@link GpuPool}. Without any, it serves device memory on GPU 0 and has no limit. */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class GpuPoolBuilder extends Facade<Map<String, Object>> {
    /** What has been set, under the names that {@code settings.rs} reads. */
    private final Map<String, Object> settings = Facades.unwrap(this);
    private @Nullable String jmxName;
    private boolean debug;
    private boolean freeLeaks;

    GpuPoolBuilder() {
        super(new TreeMap<>());
    }

    /**
     * Chooses the GPU. A {@linkplain #simulated simulated} device stands in for it, whichever is set first.
     *
     * @param ordinal its number, counted from 0 as CUDA does
     * @return this builder
     */
    public GpuPoolBuilder device(int ordinal) {
        return set("device", Arguments.requireSize(ordinal, "the device ordinal"));
    }

    /**
     * Uses a simulated device, which needs no GPU. Its addresses mean nothing to a real one.
     *
     * @param capacity its memory in bytes; the host provides only what is written to
     * @return this builder
     */
    public GpuPoolBuilder simulated(long capacity) {
        return set("simulated", Arguments.requireSize(capacity, "the capacity"));
    }

    /**
     * Chooses who does the allocating.
     *
     * @param strategy {@link AllocationStrategy#POOL} by default
     * @return this builder
     */
    public GpuPoolBuilder strategy(AllocationStrategy strategy) {
        return set("strategy", Objects.requireNonNull(strategy, "strategy"));
    }

    /**
     * Chooses the kind of memory. Managed memory can exceed the device only if a {@link #limit} says so.
     *
     * @param kind {@link MemoryKind#DEVICE} by default
     * @return this builder
     */
    public GpuPoolBuilder memory(MemoryKind kind) {
        return set("memory", Objects.requireNonNull(kind, "kind"));
    }

    /**
     * Caps what the pool holds from the driver, which it takes in steps of 2 MiB.
     *
     * @param bytes the limit
     * @return this builder
     */
    public GpuPoolBuilder limit(long bytes) {
        return set("limit", Arguments.requireSize(bytes, "the limit"));
    }

    /**
     * Sets the limit to a share of the memory that is free when the pool is built.
     *
     * @param share above 0 and at most 1
     * @return this builder
     */
    public GpuPoolBuilder limitShare(double share) {
        return set("limit", asText(share));
    }

    /**
     * Takes memory from the driver at once, instead of on demand.
     *
     * @param bytes how much
     * @return this builder
     */
    public GpuPoolBuilder initialSize(long bytes) {
        return set("initialSize", Arguments.requireSize(bytes, "the initial size"));
    }

    /**
     * Sets the initial size to a share of the memory that is free when the pool is built.
     *
     * @param share above 0 and at most 1
     * @return this builder
     */
    public GpuPoolBuilder initialShare(double share) {
        return set("initialSize", asText(share));
    }

    /**
     * Leaves memory free on the device, for libraries that allocate for themselves.
     *
     * @param bytes by default a 64th of the device, at most 256 MiB
     * @return this builder
     */
    public GpuPoolBuilder headroom(long bytes) {
        return set("headroom", Arguments.requireSize(bytes, "the headroom"));
    }

    /**
     * Lets a request that would fail, even after spilling and waiting, take host memory instead. Kernels use such a
     * block like any other, but across the bus. It counts in {@link PoolStats#hostBytes}, and not against the limit.
     * A pool that is not one of device pages, or whose device cannot map host memory, refuses the option.
     *
     * @param bytes the most host memory for this, in steps of 2 MiB; 0 by default
     * @return this builder
     */
    public GpuPoolBuilder overflow(long bytes) {
        return set("overflow", Arguments.requireSize(bytes, "the overflow"));
    }

    /**
     * Returns memory to the driver whenever a free leaves too much idle. Such a free waits for the GPU.
     *
     * @param bytes the cap; there is none by default
     * @return this builder
     */
    public GpuPoolBuilder maxIdle(long bytes) {
        return set("maxIdle", Arguments.requireSize(bytes, "the cap on idle bytes"));
    }

    /**
     * Returns pages to the driver once they have been idle for a while, down to the {@linkplain #initialSize initial
     * size}. A pool of {@linkplain #plainSegments segments}, or of managed or pinned memory, keeps what it has, since
     * freeing that waits for the whole device.
     *
     * @param timeout 60 seconds by default; {@link Duration#ZERO} turns it off
     * @return this builder
     */
    public GpuPoolBuilder idleTimeout(Duration timeout) {
        if (Objects.requireNonNull(timeout, "timeout").isNegative()) {
            throw new IllegalArgumentException("the idle timeout must not be negative, but is " + timeout);
        }
        return set("idleTimeout", TimeUnit.NANOSECONDS.convert(timeout));
    }

    /**
     * Aims to stay within 3% and 16 MiB of the peak of live bytes, for a GPU that others use too. The pool moves idle
     * pages however many driver calls that takes, and a stream waits for the work of another to reuse its memory.
     *
     * @param frugal off by default
     * @return this builder
     */
    public GpuPoolBuilder frugal(boolean frugal) {
        return set("frugal", frugal);
    }

    /**
     * Takes memory as {@code cudaMalloc} does, so that CUDA IPC, {@code cudaDeviceEnablePeerAccess} and NCCL work on
     * blocks. Idle memory can then no longer move, and goes back only in whole segments.
     *
     * @param plain off by default
     * @return this builder
     */
    public GpuPoolBuilder plainSegments(boolean plain) {
        return set("plainSegments", plain);
    }

    /**
     * Lets every GPU that can reach this one read and write the pool's pages, which
     * {@code cudaDeviceEnablePeerAccess} does not cover, and makes them capable of GPUDirect RDMA where the GPU is.
     * Idle pages are then exchanged instead of moved, which waits for the work queued on them. A pool without pages,
     * such as one of {@linkplain #plainSegments plain segments}, refuses the option.
     *
     * @param granted off by default
     * @return this builder
     */
    public GpuPoolBuilder peerAccess(boolean granted) {
        return set("peerAccess", granted);
    }

    /**
     * Adds stack traces to leak and double-free reports, and delays reuse so that stale frees are caught.
     *
     * @param debug off by default, since it is slow
     * @return this builder
     */
    public GpuPoolBuilder debug(boolean debug) {
        this.debug = debug;
        return set("delayReuse", debug);
    }

    /**
     * Frees a {@link DeviceBuffer} that is collected without being closed, after reporting it. A request for which
     * spilling finds no room then runs the garbage collector before it fails.
     *
     * @param free off by default, since a buffer can be collected while its raw address is still in use
     * @return this builder
     */
    public GpuPoolBuilder freeLeaks(boolean free) {
        this.freeLeaks = free;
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
        return set("poison", poison);
    }

    /**
     * Records every allocation and free, in RMM's log format. A failed write stops the recording with a warning.
     *
     * @param file where to write; if it holds anything, a new file is made beside it
     * @return this builder
     */
    public GpuPoolBuilder recordTrace(Path file) {
        return set("trace", Objects.requireNonNull(file, "file"));
    }

    /**
     * Keeps the most recent operations in memory, and writes them out with the live blocks when a lack of room reaches
     * the caller. {@code replay} reproduces the failure from that file. The first such dump and the latest four are
     * kept.
     *
     * @param file a file or a directory, which pools may share: each dump is a new file beside the others
     * @return this builder
     * @see GpuPool#dump
     */
    public GpuPoolBuilder flightRecorder(Path file) {
        return set("flightRecorder", Objects.requireNonNull(file, "file"));
    }

    /**
     * Names the pool in logs, events and traces.
     *
     * @param name by default its {@link #jmxName}, or else one like {@code pool-1}
     * @return this builder
     * @throws IllegalArgumentException if it is blank, or has a control character such as a line break
     */
    public GpuPoolBuilder name(String name) {
        if (name.isBlank() || !onOneLine(name).equals(name)) {
            throw new IllegalArgumentException("a pool's name must not be blank, or have control characters");
        }
        return set("name", name);
    }

    /**
     * Shows the counters as a {@link GpuPoolMXBean} until the pool is closed or collected.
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
     *     {@code initialSize}, {@code headroom}, {@code overflow}, {@code maxIdle}, {@code idleTimeout},
     *     {@code frugal}, {@code plainSegments}, {@code peerAccess}, {@code debug}, {@code freeLeaks}, {@code poison},
     *     {@code trace}, {@code flightRecorder}, {@code name} or {@code jmxName}
     * @param value sizes as {@link ByteSize#parse} reads them; the limit and the initial size also as {@code 80%};
     *     the idle timeout as {@code 30s}, {@code 500ms}, {@code 5m} or {@code off}
     * @return this builder
     * @throws IllegalArgumentException naming the valid choices, if the name or the value is not one
     */
    public GpuPoolBuilder option(String name, String value) {
        PoolOption option = PoolOption.named(name);
        try {
            option.apply(this, value);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException("option " + option + ": " + e.getMessage(), e);
        }
        return this;
    }

    /**
     * Opens the device and creates the pool.
     *
     * @return a pool, which the caller closes
     * @throws GpuDriverException if there is no such GPU, or no driver
     * @throws IllegalArgumentException if the settings contradict each other or the device
     * @throws UnsupportedOperationException if the native library cannot be loaded, the device lacks the strategy, or
     *     there is a {@link #jmxName} and the runtime lacks JMX
     */
    public GpuPool build() {
        if (jmxName != null && ModuleLayer.boot().findModule("java.management").isEmpty()) {
            throw new UnsupportedOperationException("jmxName needs the module java.management, which this JVM "
                    + "lacks: add it with --add-modules, or leave the option out");
        }
        Native.load();
        GpuPool pool = new GpuPool(new BufferPool(nativeSettings(), debug, freeLeaks, GpuOutOfMemoryException.EDITOR));
        try {
            SleepGuard guard = (SleepGuard) settings.get(SleepGuard.SETTING);
            if (guard != null) {
                pool.buffers.sleep().setGuard(guard.around());
            }
            if (jmxName != null) {
                pool.onClose(PoolBean.register(pool, jmxName, guard != null));
            }
            return pool;
        } catch (RuntimeException | Error e) {
            pool.close();
            throw e;
        }
    }

    String nativeSettings() {
        Map<String, Object> all = new TreeMap<>(settings);
        all.remove(SleepGuard.SETTING);
        if (jmxName != null && !jmxName.isBlank()) {
            all.putIfAbsent("name", onOneLine(jmxName));
        }
        return NativePool.encode(all);
    }

    private GpuPoolBuilder set(String name, Object value) {
        settings.put(name, value);
        return this;
    }

    private static String onOneLine(String text) {
        return text.replaceAll("\\p{Cc}", " ");
    }

    private static String asText(double share) {
        if (share > 0 && share <= 1) {
            return "share " + share;
        }
        throw new IllegalArgumentException("a share must be above 0 and at most 1 (100%), but is " + share);
    }
}
