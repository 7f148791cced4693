package io.lazyfree;

import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.Scope;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * Owns buffers, and closes them together. It is thread-safe.
 *
 * <pre>{@code
 * try (BufferScope scope = pool.scope()) {
 *     DeviceBuffer all = scope.buffer(4096);
 *     all.copyFrom(new float[1024]);
 *     return scope.keep(all.slice(1024, 256));
 * }
 * }</pre>
 *
 * <p>A slice belongs to the scope of the buffer that it was cut from. You may close any buffer early, and the scope
 * then forgets it. A scope from a {@link io.lazyfree.tasks.Budget} is a task: its buffers count against that budget,
 * and its requests wait for room.
 */
public final class BufferScope implements AutoCloseable {
    private final Scope scope;

    BufferScope(Scope scope) {
        this.scope = scope;
    }

    /** Same as {@link #buffer(long, GpuStream, AllocationTag)}, on the scope's stream and with no tag. */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, GpuStream.of(scope.stream()));
    }

    /** Same as {@link #buffer(long, GpuStream, AllocationTag)}, with no tag. */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return buffer(bytes, stream, AllocationTag.NONE);
    }

    /**
     * Allocates a buffer that the scope closes.
     *
     * <p>In a task, the calling thread waits if there is no room after spilling. The wait suits virtual threads, and
     * lets a {@code ForkJoinPool} add a worker.
     *
     * @param bytes the size
     * @param stream the stream on which the buffer is used, copied and freed
     * @param tag the name under which reports list the buffer
     * @throws GpuOutOfMemoryException if there is no room, even after spilling and waiting
     * @throws java.util.concurrent.CancellationException if the thread is interrupted while it waits; it stays
     *     interrupted
     * @throws IllegalStateException if the scope, its budget or its pool is closed
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        Arguments.requireSize(bytes, "the size");
        return new DeviceBuffer(scope.buffer(bytes, stream.ref(), Facades.unwrap(tag)));
    }

    /** Same as {@link #growable(long, GpuStream, AllocationTag)}, on the scope's stream and with no tag. */
    public GrowableBuffer growable(long maxBytes) {
        return growable(maxBytes, GpuStream.of(scope.stream()), AllocationTag.NONE);
    }

    /**
     * Creates an empty buffer as {@link GpuPool#growable(long, GpuStream, AllocationTag)} does. The scope closes it. In
     * a task, the buffer's current size counts against the budget, in the whole units of 2 MiB that it takes.
     */
    public GrowableBuffer growable(long maxBytes, GpuStream stream, AllocationTag tag) {
        Arguments.requireSize(maxBytes, "the maximum");
        return new GrowableBuffer(scope.growable(maxBytes, stream.ref(), Facades.unwrap(tag)));
    }

    /**
     * Allocates a buffer on the scope's stream if there is room now. The call may spill, but it never waits for other
     * tasks, never uses the overflow, and counts no failure. A task that holds no memory does not get room that an
     * older request is waiting for.
     *
     * @param bytes the size
     * @return a buffer that the scope closes, or an empty result if there is no room
     * @throws IllegalStateException if the scope is closed
     */
    public Optional<DeviceBuffer> tryBuffer(long bytes) {
        return Optional.ofNullable(scope.tryBuffer(Arguments.requireSize(bytes, "the size"))).map(DeviceBuffer::new);
    }

    /**
     * Requests a buffer on the scope's stream without blocking a thread while it waits. In a
     * {@linkplain io.lazyfree.tasks.Budget#scope task}, the future stays incomplete until there is room, and the task
     * counts as waiting meanwhile. In any other scope, the future is complete when this method returns.
     *
     * <p>The calling thread makes the first attempt, which may spill. A request that had to wait is completed on one of
     * a few shared threads, so give a long callback an executor of its own.
     *
     * <p>Cancelling the future, or closing the scope, ends the request. If an attempt is under way at that moment, its
     * memory is returned shortly afterwards. If you close the scope from a callback, remember that a stage such as
     * {@code whenComplete} never runs if that stage itself is cancelled first. Do not let a cancellation close the
     * scope while another callback is still launching kernels on its buffers.
     *
     * @param bytes the size
     * @return a future of a buffer that the scope closes; it fails with whatever {@link #buffer(long)} would throw
     * @throws IllegalStateException if the scope is closed
     */
    public CompletableFuture<DeviceBuffer> bufferAsync(long bytes) {
        return scope.bufferAsync(Arguments.requireSize(bytes, "the size"), DeviceBuffer::new);
    }

    /**
     * Takes a buffer out of the scope, so that it outlives the scope. Slices that were cut from it earlier stay in the
     * scope.
     *
     * @param buffer an open buffer of this scope
     * @return the same buffer, which the caller now closes
     * @throws IllegalArgumentException if the buffer is not in this scope, or has already been kept
     * @throws IllegalStateException if the buffer or the scope is closed
     */
    public DeviceBuffer keep(DeviceBuffer buffer) {
        scope.keep(buffer.view());
        return buffer;
    }

    /**
     * Cancels the scope's pending requests, and closes its buffers, the newest first. The callbacks of the cancelled
     * requests run after the buffers have been freed. Calling {@code close()} again does nothing.
     */
    @Override
    public void close() {
        scope.close();
    }
}
