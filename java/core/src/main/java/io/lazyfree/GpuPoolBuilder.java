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

/** The settings of a {@link GpuPool}. By default a pool serves device memory on GPU 0, and has no limit. */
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
     * Chooses the GPU. If {@link #simulated} is set too, the pool uses the simulated device, whichever is set first.
     *
     * @param ordinal the GPU's number, counted from 0 as in CUDA
     * @return this builder
     */
    public GpuPoolBuilder device(int ordinal) {
        return set("device", Arguments.requireSize(ordinal, "the device ordinal"));
    }

    /**
     * Uses a simulated device, which needs no GPU and no driver. Its addresses must not be passed to CUDA. A pool never
     * falls back to this device by itself.
     *
     * @param capacity the device's memory in bytes; only bytes that are written take host memory
     * @return this builder
     */
    public GpuPoolBuilder simulated(long capacity) {
        return set("simulated", Arguments.requireSize(capacity, "the capacity"));
    }

    /**
     * Chooses the allocator that places the blocks.
     *
     * @param strategy {@link AllocationStrategy#POOL} by default
     * @return this builder
     */
    public GpuPoolBuilder strategy(AllocationStrategy strategy) {
        return set("strategy", Objects.requireNonNull(strategy, "strategy"));
    }

    /**
     * Chooses the kind of memory. Managed memory is capped at the device's size less the headroom, unless you set a
     * {@link #limit}, which may exceed the device.
     *
     * @param kind {@link MemoryKind#DEVICE} by default
     * @return this builder
     */
    public GpuPoolBuilder memory(MemoryKind kind) {
        return set("memory", Objects.requireNonNull(kind, "kind"));
    }

    /**
     * Caps the reserved bytes, in whole units of 2 MiB and at least one. With {@link AllocationStrategy#DRIVER_POOL} or
     * {@link AllocationStrategy#EAGER}, it caps the live bytes instead.
     *
     * @param bytes the limit; there is none by default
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
     * Reserves memory when the pool is built, instead of on demand. The idle timeout never shrinks the pool below this
     * size. {@link AllocationStrategy#EAGER} reserves nothing.
     *
     * @param bytes how much to reserve; 0 by default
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
     * Lets a request take host memory if it would otherwise fail, after spilling and waiting. Kernels use such a block
     * like any other, but across the bus. The block stays on the host until it is freed. It counts in
     * {@link PoolStats#hostBytes}, and not against the limit. The first overflow is logged as a warning.
     *
     * <p>The overflow lifts no {@linkplain io.lazyfree.tasks.Budget budget} and hides no injected failure.
     * {@link GpuPool#tryReuse} and {@link BufferScope#tryBuffer} never use it. In a task, a request overflows only
     * where it would have been split or failed; set a {@linkplain io.lazyfree.tasks.Budget#setMaxWait maximum wait} to
     * overflow sooner.
     *
     * <p>Idle host pages go back to the driver. Creating them is slow, so a pool that has had to create 1 GiB of them
     * again keeps them until a trim, or until it has not overflowed for a quarter of the idle timeout.
     *
     * <p>{@link #build} refuses this option if the pool does not use pages of device memory, or the device cannot map
     * host memory.
     *
     * @param bytes the most host memory to use, in whole units of 2 MiB; 0 by default
     * @return this builder
     */
    public GpuPoolBuilder overflow(long bytes) {
        return set("overflow", Arguments.requireSize(bytes, "the overflow"));
    }

    /**
     * Caps the idle bytes. A free that passes the cap waits for the GPU, and returns pages to the driver until the cap
     * is met or no page is wholly idle. Memory that a graph holds does not count as idle here.
     *
     * @param bytes the cap; there is none by default
     * @return this builder
     */
    public GpuPoolBuilder maxIdle(long bytes) {
        return set("maxIdle", Arguments.requireSize(bytes, "the cap on idle bytes"));
    }

    /**
     * Returns pages to the driver once they have been idle for this long, down to the {@linkplain #initialSize initial
     * size}. A background thread looks eight times in each timeout, so a page may stay a quarter longer. The thread
     * never waits for the GPU, so a page also stays until its work is known to have finished.
     *
     * <p>The timeout returns no {@linkplain #plainSegments segments}, no managed or pinned memory and nothing of
     * {@link AllocationStrategy#EAGER}, because freeing those waits for the whole device. It also leaves the blocks
     * that {@link #debug} holds back. With {@link AllocationStrategy#DRIVER_POOL} it trims the driver's pool, which the
     * whole process shares, once no block has come or gone for the timeout. {@link GpuPool#trim} returns all of these.
     *
     * <p>The thread's driver calls can race with a device reset, or with the start of a capture that has no
     * {@link CaptureScope}. Turning the timeout off rules both out.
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
     * Saves the last few percent of memory, for a GPU that others use too. The pool then aims to reserve at most 3% and
     * 16 MiB more than the peak of live bytes. To do so it moves idle pages however many driver calls that takes, and
     * makes a stream wait for another stream's work in order to reuse its memory.
     *
     * @param frugal off by default
     * @return this builder
     */
    public GpuPoolBuilder frugal(boolean frugal) {
        return set("frugal", frugal);
    }

    /**
     * Takes memory with {@code cudaMalloc} instead of as pages, so that CUDA IPC, {@code cudaDeviceEnablePeerAccess}
     * and {@code ncclCommRegister} work on blocks. Segments cannot move and go back to the driver only whole, so the
     * pool needs more memory when sizes vary.
     *
     * <p>An IPC handle names a whole segment, so the other process can reach the neighbouring blocks. Find the segment
     * with {@code cuMemGetAddressRange}, and send the block's offset with the handle. The pool does not see the work of
     * other processes, so let that work finish, and close its handles, before you free the block.
     *
     * @param plain off by default
     * @return this builder
     */
    public GpuPoolBuilder plainSegments(boolean plain) {
        return set("plainSegments", plain);
    }

    /**
     * Lets every GPU that can reach this one read and write the pool's pages, which {@code cudaDeviceEnablePeerAccess}
     * does not cover. It also makes the pages capable of GPUDirect RDMA, if the GPU is. The pool does not see the work
     * of other GPUs or network cards, so let that work finish before you free a block.
     *
     * <p>The driver cannot move such a page. The pool exchanges idle pages for new ones instead, which waits for the
     * work queued on them. {@link #build} refuses this option for a pool without pages, such as one of
     * {@linkplain #plainSegments plain segments}.
     *
     * @param granted off by default
     * @return this builder
     */
    public GpuPoolBuilder peerAccess(boolean granted) {
        return set("peerAccess", granted);
    }

    /**
     * Adds the stack traces of the allocation and of the first free to the reports of leaks and double frees.
     *
     * <p>It also catches stale frees, by keeping each stream's last 1,024 freed blocks out of use. With a strategy
     * other than {@link AllocationStrategy#POOL}, it keeps the whole pool's last 1,024. The pool reuses those blocks
     * all the same when it needs them to stay within its limit, {@link #maxIdle} or its bound on reserved memory.
     *
     * @param debug off by default, since it is slow
     * @return this builder
     */
    public GpuPoolBuilder debug(boolean debug) {
        this.debug = debug;
        return set("delayReuse", debug);
    }

    /**
     * Frees the block of a {@link DeviceBuffer} that is garbage-collected without being closed, after reporting the
     * leak. The block's reuse follows the work queued on all streams. A request that spilling cannot serve then calls
     * {@code System.gc()} before it fails.
     *
     * <p>Keep a buffer reachable for as long as you use its address. A later call of its {@code close()} does that.
     *
     * @param free off by default, since a buffer can be collected while its raw address is still in use
     * @return this builder
     */
    public GpuPoolBuilder freeLeaks(boolean free) {
        this.freeLeaks = free;
        return this;
    }

    /**
     * Fills each new block with {@code 0xFF}, so that a read before a write gives NaN. A block is not filled if it is
     * allocated on a stream that is being captured, or on the default stream during a capture.
     *
     * @param poison off by default, since it queues a fill for each allocation
     * @return this builder
     */
    public GpuPoolBuilder poison(boolean poison) {
        return set("poison", poison);
    }

    /**
     * Records every allocation, free and failure in RMM's log format, which the {@code replay} tool reads. If the disk
     * falls behind, the pool's calls wait for it. A failed write stops the recording with a warning.
     *
     * @param file where to write; if the file exists and is not empty, a new one is made beside it
     * @return this builder
     */
    public GpuPoolBuilder recordTrace(Path file) {
        return set("trace", Objects.requireNonNull(file, "file"));
    }

    /**
     * Keeps the latest 32,768 operations in memory. When an out-of-memory error reaches the caller, the pool dumps them
     * to a file together with the live blocks, and the {@code replay} tool can reproduce the failure from that file.
     * The pool keeps its first dump and its latest four. Dumps and traces outlast a killed process, but are not synced
     * against a loss of power.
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
     * Publishes the counters as a {@link GpuPoolMXBean}, until the pool is closed or garbage-collected.
     *
     * @param name a name that no other open pool has
     * @return this builder
     */
    public GpuPoolBuilder jmxName(String name) {
        this.jmxName = Objects.requireNonNull(name, "name");
        return this;
    }

    /**
     * Sets an option from text, as found in a configuration file. Letter case, hyphens, dots and underscores in the
     * option's name do not matter.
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
