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
 * A thread-safe, stream-ordered pool of GPU memory on one device.
 *
 * <pre>{@code
 * try (GpuPool pool = GpuPool.onDevice(0)) {
 *     long address = pool.allocate(1 << 20);
 *     // launch kernels on the default stream
 *     pool.free(address);
 * }
 * }</pre>
 *
 * <p>Live blocks never overlap, never move, and are 256-byte aligned. Reuse never overtakes work that
 * was queued before the free, on the freeing stream or on one {@linkplain #useOn declared} for the
 * block. Misuse throws and changes nothing. Any call may throw {@link GpuDriverException}, and throws
 * {@link IllegalStateException} once the pool is closed.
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
     * Creates a pool with default settings.
     *
     * @param ordinal the GPU's number, counted from 0
     * @return a pool, which the caller closes
     * @throws GpuDriverException if there is no such GPU, or no driver
     */
    public static GpuPool onDevice(int ordinal) {
        return builder().device(ordinal).build();
    }

    /** {@return a builder with default settings} */
    public static GpuPoolBuilder builder() {
        return new GpuPoolBuilder();
    }

    /**
     * Allocates on the default stream.
     *
     * @param bytes the size
     * @return the address, or 0 for 0 bytes
     * @see #allocate(long, GpuStream, AllocationTag)
     */
    public long allocate(long bytes) {
        return allocate(bytes, 0, Tag.NONE);
    }

    /**
     * Allocates on the default stream, with a tag.
     *
     * @param bytes the size
     * @param tag who the block is for
     * @return the address, or 0 for 0 bytes
     */
    public long allocate(long bytes, AllocationTag tag) {
        return allocate(bytes, 0, Facades.unwrap(tag));
    }

    /**
     * Allocates on a stream.
     *
     * @param bytes the size
     * @param stream where the block can be used at once
     * @return the address, or 0 for 0 bytes
     */
    public long allocate(long bytes, GpuStream stream) {
        return allocate(bytes, stream.token, Tag.NONE);
    }

    /**
     * Allocates a block, whose bytes are not cleared. Another stream may use it only after it has
     * been ordered behind this one, as with {@code cudaMallocAsync}. When memory is short it can wait: for the GPU,
     * for spill handlers, and in a {@linkplain io.lazyfree.tasks.Budget task} for other tasks.
     *
     * @param bytes the size
     * @param stream where the block can be used at once
     * @param tag who the block is for
     * @return the address, or 0 for 0 bytes
     * @throws GpuOutOfMemoryException if there is no room, even after spilling
     * @throws IllegalArgumentException if the size is negative
     */
    public long allocate(long bytes, GpuStream stream, AllocationTag tag) {
        return allocate(bytes, stream.token, Facades.unwrap(tag));
    }

    private long allocate(long bytes, long stream, Tag tag) {
        return buffers.allocate(Arguments.requireSize(bytes, "the size"), stream, tag);
    }

    /**
     * Allocates on the default stream only if idle memory fits, so that the pool does not grow. An
     * engine with a cache of its own tries this first, and empties that cache before it allocates.
     *
     * @param bytes the size
     * @return the address, or 0
     */
    public long tryReuse(long bytes) {
        return buffers.tryReuse(Arguments.requireSize(bytes, "the size"));
    }

    /**
     * Frees a block on the stream that it was allocated on. It can wait for the GPU only with
     * {@link GpuPoolBuilder#maxIdle}, or a strategy other than {@link AllocationStrategy#POOL}.
     *
     * <p>A stale address that has since been handed out again cannot be told from a valid one;
     * {@link DeviceBuffer} is immune to that.
     *
     * @param address a live block, or 0, which is ignored
     * @throws DoubleFreeException if the address is aligned and lies in the pool's idle space
     * @throws InvalidPointerException for any other address that is not live
     */
    public void free(long address) {
        buffers.free(address);
    }

    /**
     * Frees a block like {@link #free(long)}, after the work queued on a stream.
     *
     * @param address a live block, or 0
     * @param stream where its last use was queued
     */
    public void free(long address, GpuStream stream) {
        buffers.freeOn(address, stream.token);
    }

    /**
     * Allocates a buffer on the default stream.
     *
     * @param bytes the size
     * @return a buffer, which the caller closes
     */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, StreamRef.DEFAULT, Tag.NONE);
    }

    /**
     * Allocates a buffer on a stream.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @return a buffer, which the caller closes
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return buffer(bytes, stream.ref(), Tag.NONE);
    }

    /**
     * Allocates a buffer on a stream, with a tag.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @param tag who the buffer is for
     * @return a buffer, which the caller closes
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        return buffer(bytes, stream.ref(), Facades.unwrap(tag));
    }

    private DeviceBuffer buffer(long bytes, StreamRef stream, Tag tag) {
        return new DeviceBuffer(buffers.buffer(Arguments.requireSize(bytes, "the size"), stream, tag));
    }

    /**
     * Opens an empty growable buffer on the default stream.
     *
     * @param maxBytes the largest size that it can be given
     * @return a buffer, which the caller closes
     */
    public GrowableBuffer growable(long maxBytes) {
        return growable(maxBytes, GpuStream.DEFAULT);
    }

    /**
     * Opens an empty growable buffer on a stream.
     *
     * @param maxBytes the largest size that it can be given
     * @param stream where the buffer is used, resized and freed
     * @return a buffer, which the caller closes
     */
    public GrowableBuffer growable(long maxBytes, GpuStream stream) {
        return growable(maxBytes, stream, AllocationTag.NONE);
    }

    /**
     * Opens an empty buffer that can grow in place.
     *
     * @param maxBytes the largest size that it can be given, which costs only addresses
     * @param stream where the buffer is used, resized and freed
     * @param tag who the buffer is for
     * @return a buffer, which the caller closes
     * @throws UnsupportedOperationException naming the cause, if the pool is not one of device pages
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
     * Returns the size that a block was requested with.
     *
     * @param address a live block, or 0
     * @return the size in bytes
     * @throws InvalidPointerException if the address is not that of a live block
     */
    public long sizeOf(long address) {
        return buffers.open().sizeOf(address);
    }

    /**
     * Sets every byte of a block, in the order of the stream that it was allocated on.
     *
     * @param address a live block, or 0
     * @param value the byte
     */
    public void fill(long address, byte value) {
        buffers.core().fill(address, value);
    }

    /**
     * Registers a stream, whose frees then skip their events for as long as no other call needs them.
     *
     * @param stream a {@code CUstream} or {@code cudaStream_t} of this pool's device
     * @return the registration, to be closed before the stream is destroyed
     * @throws IllegalStateException if the stream is registered with this pool already
     */
    public GpuStream register(long stream) {
        return new GpuStream(buffers.register(stream));
    }

    /**
     * Declares that a block is also used on another stream. When the block is freed, its reuse waits
     * for the work queued there by then.
     *
     * @param address a live block, or 0
     * @param stream the other stream
     */
    public void useOn(long address, GpuStream stream) {
        buffers.core().useOn(address, stream.token);
    }

    /**
     * Opens a scope that keeps the memory a CUDA graph sees. Call it before the capture begins. It waits
     * for the work queued on memory that the streams have freed, so the graph can run on any stream.
     *
     * @param streams the registered streams that take part in the capture
     * @return the scope, to be closed when the graph will not be launched again
     */
    public CaptureScope beginCapture(GpuStream... streams) {
        long[] tokens = Arrays.stream(streams).mapToLong(stream -> stream.token).toArray();
        return new CaptureScope(this, buffers.open().beginCapture(tokens));
    }

    /**
     * Returns idle memory to the driver, after waiting for the work queued on it.
     *
     * @return the bytes returned
     */
    public long trim() {
        return buffers.trim();
    }

    /**
     * Waits for the device, moves every live block to host memory at the same address, and returns the pool's device
     * memory to the driver. Until {@link #wake}, work on the blocks is right but slow, and new blocks lie on the host
     * too. A pool that is asleep stays so.
     *
     * <p>A kernel or a copy that uses a block during this call may fault. The pool's own copies wait, and under the
     * Java agent all other work does too. Otherwise the caller must start none.
     *
     * @throws GpuOutOfMemoryException if the host lacks room, in which case no block has moved
     * @throws UnsupportedOperationException naming the cause, if the pool is not one of device pages, or the device
     *     cannot map host memory
     */
    public void sleep() {
        buffers.sleep().set(true);
    }

    /**
     * Brings back what {@link #sleep} has moved, on the same terms. A pool that is awake stays so.
     *
     * @throws GpuOutOfMemoryException if the device lacks room, in which case the pool sleeps on
     */
    public void wake() {
        buffers.sleep().set(false);
    }

    /** {@return whether the pool has gone to {@link #sleep}, and has not woken since} */
    public boolean isAsleep() {
        return buffers.open().isAsleep();
    }

    /**
     * Runs something that takes GPU memory behind the pool's back, such as creating a cuBLAS handle.
     * If it throws and {@link #trim} then returns memory, it runs once more.
     *
     * @param <T> what it makes
     * @param action throws an unchecked exception when it finds no memory
     * @return its result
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
     * Adds a way to make room. When idle memory is used up, handlers are asked in the order of their
     * addition, and the allocation is retried for as long as one of them frees something.
     *
     * @param handler the engine's callback
     */
    public void addSpillHandler(SpillHandler handler) {
        buffers.open();
        buffers.handlers().add(Objects.requireNonNull(handler, "handler"));
    }

    /**
     * Removes a spill handler, if it was added.
     *
     * @param handler the engine's callback
     */
    public void removeSpillHandler(SpillHandler handler) {
        buffers.handlers().remove(handler);
    }

    /**
     * Makes attempts to allocate fail as out of memory, to test an engine's recovery.
     *
     * @param attempts how many of the next ones; each retry after a spill is one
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

    /** {@return the live blocks by tag, largest first} It visits every block. */
    public List<TagUsage> liveByTag() {
        return TagUsage.decode(buffers.open().liveByTag());
    }

    /**
     * {@return the bytes that count against each {@link io.lazyfree.tasks.Budget} that has any, largest first} A child
     * is named like {@code tenant/job}, and counts in its parent too. Budgets of one name are added up.
     */
    public Map<String, Long> usedByBudget() {
        buffers.open();
        PoolTasks tasks = PoolTasks.ifAny(buffers);
        return tasks == null ? Map.of() : tasks.usedByBudget();
    }

    /**
     * Writes the live blocks, and the recent operations if there is a {@linkplain GpuPoolBuilder#flightRecorder flight
     * recorder}, as a trace for {@code replay}. It visits every block.
     *
     * @param file where to write; if it exists, a new file is made beside it
     * @return the file that was written
     * @throws IllegalArgumentException naming the cause, if the file cannot be written
     */
    public Path dump(Path file) {
        return buffers.open().dump(Objects.requireNonNull(file, "file"));
    }

    /** {@return what logs, events and traces call the pool} It answers after {@link #close} too. */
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
     * Waits for the device and returns all memory to the driver. Blocks that were still live are
     * logged by tag, as a warning of the logger {@code io.lazyfree}. Calling it again does nothing.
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
