package io.lazyfree;

import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.Scope;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * Owns buffers, and closes them together.
 *
 * <pre>{@code
 * try (BufferScope scope = pool.scope()) {
 *     DeviceBuffer all = scope.buffer(4096);
 *     all.copyFrom(new float[1024]);
 *     return scope.keep(all.slice(1024, 256));
 * }
 * }</pre>
 *
 * <p>A slice belongs to the scope of the buffer that it is cut from. Any buffer may be closed early, and the
 * scope then forgets it. A scope is thread-safe.
 */
public final class BufferScope implements AutoCloseable {
    private final Scope scope;

    BufferScope(Scope scope) {
        this.scope = scope;
    }

    /**
     * Allocates a buffer on the scope's stream.
     *
     * @param bytes the size
     * @return a buffer, which the scope closes
     * @throws IllegalStateException if the scope is closed
     */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, GpuStream.of(scope.stream()));
    }

    /**
     * Allocates a buffer on any stream.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @return a buffer, which the scope closes
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return buffer(bytes, stream, AllocationTag.NONE);
    }

    /**
     * Allocates a buffer on any stream, with a tag.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @param tag who the buffer is for
     * @return a buffer, which the scope closes
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        Arguments.requireSize(bytes, "the size");
        return new DeviceBuffer(scope.buffer(bytes, stream.ref(), Facades.unwrap(tag)));
    }

    /**
     * Opens an empty growable buffer on the scope's stream. In a task, its size counts against the budget.
     *
     * @param maxBytes the largest size that it can be given
     * @return a buffer, which the scope closes
     * @see GpuPool#growable(long, GpuStream, AllocationTag)
     */
    public GrowableBuffer growable(long maxBytes) {
        return growable(maxBytes, GpuStream.of(scope.stream()), AllocationTag.NONE);
    }

    /**
     * Like {@link #growable(long)}, on any stream and with a tag.
     *
     * @param maxBytes the largest size that it can be given
     * @param stream where the buffer is used, resized and freed
     * @param tag who the buffer is for
     * @return a buffer, which the scope closes
     */
    public GrowableBuffer growable(long maxBytes, GpuStream stream, AllocationTag tag) {
        Arguments.requireSize(maxBytes, "the maximum");
        return new GrowableBuffer(scope.growable(maxBytes, stream.ref(), Facades.unwrap(tag)));
    }

    /**
     * Allocates a buffer on the scope's stream if there is room now. It spills, but never waits, and counts no failure.
     * In a task that holds nothing, it does not take the room that an older request is waiting for.
     *
     * @param bytes the size
     * @return a buffer, which the scope closes, or nothing
     * @throws IllegalStateException if the scope is closed
     */
    public Optional<DeviceBuffer> tryBuffer(long bytes) {
        return Optional.ofNullable(scope.tryBuffer(Arguments.requireSize(bytes, "the size"))).map(DeviceBuffer::new);
    }

    /**
     * Asks for a buffer on the scope's stream. In a {@linkplain io.lazyfree.tasks.Budget#scope task} the request waits
     * for room with no thread, and the task counts as waiting meanwhile. In any other scope it ends at once.
     *
     * <p>The calling thread makes the first try, which may spill. A request that has waited is completed on one of a
     * few shared threads, so give a long callback an executor of its own.
     *
     * @param bytes the size
     * @return a buffer, which the scope closes, or what {@link #buffer(long)} would throw; cancelling it, or closing
     *     the scope, ends the request
     * @throws IllegalStateException if the scope is closed
     */
    public CompletableFuture<DeviceBuffer> bufferAsync(long bytes) {
        return scope.bufferAsync(Arguments.requireSize(bytes, "the size"), DeviceBuffer::new);
    }

    /**
     * Takes a buffer out of the scope. Slices that were cut from it before stay in.
     *
     * @param buffer an open buffer of this scope
     * @return the same buffer, which the caller now closes
     * @throws IllegalArgumentException if it is not of this scope, or has been kept already
     * @throws IllegalStateException if it, or the scope, is closed
     */
    public DeviceBuffer keep(DeviceBuffer buffer) {
        scope.keep(buffer.view());
        return buffer;
    }

    /** Cancels the scope's requests, and closes its buffers, the newest first. Calling it again does nothing. */
    @Override
    public void close() {
        scope.close();
    }
}
