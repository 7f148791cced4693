package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.PoolParts;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.buffers.ScopeSource;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.tasks.Counters;
import io.lazyfree.internal.tasks.PoolTasks;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A thread-safe, stream-ordered pool of one kind of memory on one GPU. For several GPUs, create a pool for each.
 *
 * <pre>{@code
 * try (GpuPool pool = GpuPool.onDevice(0)) {
 *     long address = pool.allocate(1 << 20);
 *     // launch kernels on the default stream
 *     pool.free(address);
 * }
 * }</pre>
 *
 * <p>Live blocks never overlap, never move, and are 256-byte aligned. You may free a block while kernels still use it.
 * The pool orders the block's reuse after the work that was queued before the free, on the freeing stream and on any
 * stream {@linkplain #useOn declared} for the block. It knows nothing of work on other streams, GPUs or processes.
 *
 * <p>A call that misuses the pool throws and changes nothing. Any call may throw {@link GpuDriverException}, and throws
 * {@link IllegalStateException} once the pool is closed. The pool lives in the device's primary context, and leaves the
 * calling thread's current context as it was.
 */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class GpuPool extends Facade<PoolParts> implements AutoCloseable {
    final BufferPool buffers;

    private final List<Runnable> closeActions = new CopyOnWriteArrayList<>();

    GpuPool(BufferPool buffers) {
        super(new Parts(buffers));
        this.buffers = buffers;
        buffers.setFacade(this);
        // Loads the class, which the first allocation should not have to.
        Objects.requireNonNull(AllocationTag.NONE);
    }

    /**
     * {@return a pool with default settings on this GPU, counted from 0} The caller closes it.
     *
     * @throws GpuDriverException if there is no such GPU, or no driver
     */
    public static GpuPool onDevice(int ordinal) {
        return builder().device(ordinal).build();
    }

    /** {@return a builder with default settings} */
    public static GpuPoolBuilder builder() {
        return new GpuPoolBuilder();
    }

    /** Same as {@link #allocate(long, GpuStream, AllocationTag)}, on the default stream and with no tag. */
    public long allocate(long bytes) {
        return allocate(bytes, 0, Tag.NONE);
    }

    /** Same as {@link #allocate(long, GpuStream, AllocationTag)}, on the default stream. */
    public long allocate(long bytes, AllocationTag tag) {
        return allocate(bytes, 0, Facades.unwrap(tag));
    }

    /** Same as {@link #allocate(long, GpuStream, AllocationTag)}, with no tag. */
    public long allocate(long bytes, GpuStream stream) {
        return allocate(bytes, stream.token, Tag.NONE);
    }

    /**
     * Allocates a block, whose bytes are not cleared. As with {@code cudaMallocAsync}, another stream may use the block
     * only after you have ordered that stream behind this one.
     *
     * <p>If there is no room, the pool first uses its idle memory on every stream, which may make the caller wait for
     * the GPU. It then asks the {@linkplain #addSpillHandler spill handlers}. Inside a
     * {@linkplain io.lazyfree.tasks.Budget task} it then waits for other tasks. Its last resort is the
     * {@linkplain GpuPoolBuilder#overflow overflow}.
     *
     * @param bytes the size
     * @param stream the stream on which the block can be used at once
     * @param tag the name under which reports list the block
     * @return the address, or 0 for 0 bytes
     * @throws GpuOutOfMemoryException if there is still no room
     * @throws IllegalArgumentException if the size is negative
     */
    public long allocate(long bytes, GpuStream stream, AllocationTag tag) {
        return allocate(bytes, stream.token, Facades.unwrap(tag));
    }

    private long allocate(long bytes, long stream, Tag tag) {
        return buffers.allocate(Arguments.requireSize(bytes, "the size"), stream, tag);
    }

    /**
     * Allocates on the default stream only if idle memory fits, so the pool never grows, spills or overflows. The
     * stream may be made to wait for another stream's work. An engine with a cache of its own can try this first, and
     * empty that cache before it calls {@link #allocate(long)}.
     *
     * @return the address, or 0 if no idle memory fits
     */
    public long tryReuse(long bytes) {
        return buffers.tryReuse(Arguments.requireSize(bytes, "the size"));
    }

    /**
     * Frees a block on the stream that it was allocated on. The call can wait for the GPU only with
     * {@link GpuPoolBuilder#maxIdle}, or with a strategy other than {@link AllocationStrategy#POOL}.
     *
     * <p>If that stream is raw, or another thread used it last, other streams normally get the memory only after the
     * next call that names the stream. So name a raw stream with {@link #free(long, GpuStream)}, or register it.
     *
     * <p>The pool cannot tell a stale address that it has handed out again from a valid one. A {@link DeviceBuffer} is
     * immune to that mistake, and {@link GpuPoolBuilder#debug} catches most cases.
     *
     * @param address a live block, or 0, which is ignored
     * @throws DoubleFreeException if the address is aligned and lies in the pool's idle memory
     * @throws InvalidPointerException for any other address that is not live, and for the block of a buffer
     */
    public void free(long address) {
        buffers.free(address);
    }

    /** Same as {@link #free(long)}, but the block's reuse follows the work queued on this stream. */
    public void free(long address, GpuStream stream) {
        buffers.freeOn(address, stream.token);
    }

    /** Same as {@link #buffer(long, GpuStream, AllocationTag)}, on the default stream and with no tag. */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, StreamRef.DEFAULT, Tag.NONE);
    }

    /** Same as {@link #buffer(long, GpuStream, AllocationTag)}, with no tag. */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return buffer(bytes, stream.ref(), Tag.NONE);
    }

    /**
     * Allocates a block as {@link #allocate(long, GpuStream, AllocationTag)} does, and returns it as a buffer that the
     * caller closes. The buffer is copied and freed on the given stream.
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        return buffer(bytes, stream.ref(), Facades.unwrap(tag));
    }

    private DeviceBuffer buffer(long bytes, StreamRef stream, Tag tag) {
        return new DeviceBuffer(buffers.buffer(Arguments.requireSize(bytes, "the size"), stream, tag));
    }

    /** Same as {@link #growable(long, GpuStream, AllocationTag)}, on the default stream and with no tag. */
    public GrowableBuffer growable(long maxBytes) {
        return growable(maxBytes, GpuStream.DEFAULT);
    }

    /** Same as {@link #growable(long, GpuStream, AllocationTag)}, with no tag. */
    public GrowableBuffer growable(long maxBytes, GpuStream stream) {
        return growable(maxBytes, stream, AllocationTag.NONE);
    }

    /**
     * Creates an empty buffer that can grow in place. The caller closes it.
     *
     * @param maxBytes the largest size that the buffer can be given; this reserves addresses, but no memory
     * @param stream the stream on which the buffer is used, resized and freed
     * @param tag the name under which reports list the buffer
     * @throws UnsupportedOperationException if the pool does not use pages of device memory; the message says why
     */
    public GrowableBuffer growable(long maxBytes, GpuStream stream, AllocationTag tag) {
        Arguments.requireSize(maxBytes, "the maximum");
        return new GrowableBuffer(ScopeSource.of(buffers).growable(maxBytes, stream.ref(), Facades.unwrap(tag)));
    }

    /** {@return a scope whose buffers are on the default stream} The caller closes it. */
    public BufferScope scope() {
        return scope(GpuStream.DEFAULT);
    }

    /** {@return a scope whose buffers are on this stream} The caller closes it. */
    public BufferScope scope(GpuStream stream) {
        buffers.open();
        return new BufferScope(new Scope(Objects.requireNonNull(stream, "stream").ref(), ScopeSource.of(buffers)));
    }

    /**
     * {@return the size in bytes that a live block was requested with, or 0 for the address 0}
     *
     * @throws InvalidPointerException if the address is not that of a live block
     */
    public long sizeOf(long address) {
        return buffers.open().sizeOf(address);
    }

    /** Sets every byte of a live block, in order on the stream of its allocation. The address 0 is ignored. */
    public void fill(long address, byte value) {
        buffers.core().fill(address, value);
    }

    /**
     * Registers a stream, which makes frees on it several times as fast; see {@link GpuStream}. A pool takes up to
     * 4,095 registrations at once. A stream cannot be registered while it is being captured.
     *
     * @param stream a {@code CUstream} or {@code cudaStream_t} of this pool's device
     * @return the registration, which the caller closes before destroying the stream
     * @throws IllegalStateException if the stream is already registered with this pool
     */
    public GpuStream register(long stream) {
        return new GpuStream(buffers.register(stream));
    }

    /**
     * Declares that a block is also used on another stream. When the block is freed, its reuse also follows the work
     * queued on that stream by then. If the stream is being captured, the freed block is kept until the graph is gone.
     *
     * @param address the start of a live block, or 0, which is ignored
     * @param stream the other stream
     */
    public void useOn(long address, GpuStream stream) {
        buffers.core().useOn(address, stream.token);
    }

    /**
     * Opens a scope that keeps the memory which a CUDA graph uses. Call this before the capture begins. It waits for
     * the work queued on memory that the streams have freed, so that the graph can later run on any stream.
     *
     * @param streams the registered streams that take part in the capture
     * @return the scope, which the caller closes when the graph will not be launched again
     */
    public CaptureScope beginCapture(GpuStream... streams) {
        long[] tokens = Arrays.stream(streams).mapToLong(stream -> stream.token).toArray();
        return new CaptureScope(this, buffers.open().beginCapture(tokens));
    }

    /**
     * Returns idle memory to the driver, after waiting for the work queued on it. This waits for the whole device if no
     * event marks that work, or to return a segment. So do not trim while queued work waits for the calling thread.
     *
     * @return the number of bytes returned
     */
    public long trim() {
        return buffers.trim();
    }

    /**
     * Moves every live block to host memory at the same address, and returns the pool's device memory to the driver.
     * The call first waits for the whole device. It does nothing if the pool is already asleep.
     *
     * <p>Addresses and graphs stay valid. Until {@link #wake}, kernels read and write the blocks slowly across the bus.
     * New blocks lie on the host too, and count against the limit so that the pool can wake.
     *
     * <p>Start no kernel or copy on the pool's memory during this call, because it may fault. The pool's own copies
     * wait by themselves, and under the Java agent so does all other work. With {@link GpuPoolBuilder#peerAccess},
     * other GPUs and network cards must be idle too, and memory must be registered for RDMA again afterwards.
     *
     * <p>The call copies on the default stream, so it is refused while a blocking stream is being captured. After a
     * driver error some pages may have moved, and you can call either {@code sleep} or {@code wake} again.
     *
     * @throws GpuOutOfMemoryException if the host lacks room; no block has moved, and no failure is counted
     * @throws UnsupportedOperationException if the pool does not use pages of device memory, or the device cannot map
     *     host memory; the message says why
     */
    public void sleep() {
        buffers.sleep().set(true);
    }

    /**
     * Moves the blocks back to the device, under the same rules as {@link #sleep}. It does nothing if the pool is
     * awake. A background thread releases the host memory afterwards.
     *
     * @throws GpuOutOfMemoryException if the device lacks room; the pool stays asleep, and no failure is counted
     */
    public void wake() {
        buffers.sleep().set(false);
    }

    /** {@return whether the pool has gone to {@link #sleep}, and has not woken since} */
    public boolean isAsleep() {
        return buffers.open().isAsleep();
    }

    /**
     * Runs an action that allocates GPU memory outside the pool, such as {@code cublasCreate}. If the action throws and
     * {@link #trim} then returns memory to the driver, the action runs once more.
     *
     * @param action must throw an unchecked exception when it finds no memory
     * @return the action's result
     */
    @SuppressWarnings("exports") // Callers do not need JSpecify.
    public <T extends @Nullable Object> T trimAndRetry(Supplier<T> action) {
        try {
            return action.get();
        } catch (RuntimeException e) {
            if (trim() == 0) {
                throw e;
            }
            return action.get();
        }
    }

    /**
     * Adds a callback that frees blocks when the pool, or a budget, has no room. Handlers are asked in the order in
     * which they were added. {@link SpillHandler#spill} says when the pool gives up.
     */
    public void addSpillHandler(SpillHandler handler) {
        buffers.open();
        buffers.handlers().add(Objects.requireNonNull(handler, "handler"));
    }

    /** Removes a spill handler. It does nothing if the handler was never added. */
    public void removeSpillHandler(SpillHandler handler) {
        buffers.handlers().remove(handler);
    }

    /**
     * Makes the next attempts to allocate fail as out of memory, to test an engine's recovery.
     *
     * @param attempts how many attempts fail; each retry after a spill counts as one
     */
    public void injectOutOfMemory(int attempts) {
        buffers.open().injectOutOfMemory((int) Arguments.requireSize(attempts, "the number of attempts"));
    }

    /** {@return the counters now} */
    public PoolStats stats() {
        Figures figures = buffers.open().stats();
        PoolTasks tasks = PoolTasks.ifAny(buffers);
        Counters.Reading ofTasks = tasks == null ? Counters.Reading.NONE : tasks.counters(tasks.root());
        return new PoolStats(figures, buffers.handlers().spills(), ofTasks);
    }

    /** {@return the live blocks by tag, largest first} This visits every block. */
    public List<TagUsage> liveByTag() {
        return TagUsage.decode(buffers.open().liveByTag());
    }

    /**
     * {@return the bytes in use in each {@link io.lazyfree.tasks.Budget} that has any, largest first} A child is named
     * like {@code tenant/job}, and counts in its parent too. Budgets with the same name are added up.
     */
    public Map<String, Long> usedByBudget() {
        buffers.open();
        PoolTasks tasks = PoolTasks.ifAny(buffers);
        return tasks == null ? Map.of() : tasks.usedByBudget();
    }

    /**
     * Writes the live blocks to a file that the {@code replay} tool reads. With a
     * {@linkplain GpuPoolBuilder#flightRecorder flight recorder}, the file also has the recent operations. This visits
     * every block.
     *
     * @param file where to write; if the file exists, a new one is made beside it
     * @return the file that was written
     * @throws IllegalArgumentException if the file cannot be written; the message says why
     */
    public Path dump(Path file) {
        return buffers.open().dump(Objects.requireNonNull(file, "file"));
    }

    /** {@return the pool's name in logs, events and traces} This also works after {@link #close}. */
    public String name() {
        return buffers.name();
    }

    /** {@return the device that the pool is on} */
    public GpuInfo device() {
        return (GpuInfo) buffers.open().device();
    }

    /** {@return the limit in bytes, or {@link Long#MAX_VALUE} if there is none} */
    public long limit() {
        return buffers.open().limit();
    }

    /** {@return the bytes that are free on the device now, or on the host for pinned memory} */
    public long deviceFreeBytes() {
        return buffers.open().deviceFreeBytes();
    }

    /** {@return whether {@link #close} has been called} */
    public boolean isClosed() {
        return buffers.isClosed();
    }

    /**
     * Waits for the whole device, and returns all memory to the driver. Blocks that were still live are listed by tag
     * in a warning of the logger {@code io.lazyfree}. A call that races with this one either completes or throws.
     * Calling {@code close()} again does nothing.
     */
    @Override
    public void close() {
        if (buffers.close()) {
            closeActions.forEach(Runnable::run);
            closeActions.clear();
            CaptureScope.forgetThoseOf(this);
        }
    }

    void onClose(Runnable action) {
        closeActions.add(action);
    }

    private static final class Parts extends PoolParts {
        Parts(BufferPool buffers) {
            super(buffers);
        }

        @Override
        public Object wrap(View view) {
            return new DeviceBuffer(view);
        }

        @Override
        public Object wrap(Scope scope) {
            return new BufferScope(scope);
        }
    }
}
