package io.lazyfree.tasks;

import io.lazyfree.ByteSize;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.PoolParts;
import io.lazyfree.internal.spill.Store;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Objects;

/**
 * Holds buffers that need to be on the device only while they are used. It is thread-safe.
 *
 * <pre>{@code
 * try (SpillStore store = SpillStore.create(pool, 16L << 30, Path.of("/scratch"))) {
 *     Spillable table = store.add(buffer);
 *     try (DeviceBuffer onDevice = table.acquire()) {
 *         launch(onDevice.address());
 *     }
 * }
 * }</pre>
 *
 * <p>When the pool or a {@link Budget} has no room, the store moves idle buffers to pinned host memory, and from there
 * to disk. The least recently used buffers that really make room go first, among all the pool's stores. For a large
 * request, a store mostly prefers one large buffer to many small ones.
 *
 * <p>A buffer is not moved while it is acquired, while a copy is using it, while a host view of it is reachable, or
 * while a graph holds it. A move follows the work queued on the buffer's stream, on the streams that it was acquired
 * for, and on those declared for it. If one of them is raw, the move waits for the whole device.
 *
 * <p>The thread that needs the room writes the files itself, and an interrupt does not disturb that. If a file cannot
 * be written and nothing else makes room, the allocation throws {@link UncheckedIOException}, and no buffer loses data.
 *
 * <p>Buffers on disk share up to four files, which no other user can open. The files have no name, except on Windows,
 * and the system deletes them however the process ends. Each 64 KiB is checked by a CRC-32C. A buffer's space goes back
 * to the file system when the buffer leaves the disk, so {@code df} shows the use, and {@code du} does not.
 * Without sparse files, only the end of a file goes back. If the directory is removed, the store makes it again.
 *
 * <p>A store that is garbage-collected together with all its open {@link Spillable}s is closed, and logs a warning.
 */
public final class SpillStore implements AutoCloseable {
    private static final long MORE_THAN_ANY_HOST = 1L << 56;

    private final PoolParts pool;
    private final Store store;

    private SpillStore(PoolParts pool, Store store) {
        this.pool = pool;
        this.store = store;
    }

    /**
     * Creates a store, and adds it to the pool's spill handlers.
     *
     * @param pool the pool whose buffers the store holds
     * @param hostBytes the pinned memory to spill to, which is taken at once; with 0, buffers go straight to disk
     * @param directory where the store makes its files; it is created whenever it is missing, and removing it loses
     *     nothing
     * @return a store, which the caller closes
     * @throws UncheckedIOException if no file can be made in the directory
     * @throws io.lazyfree.GpuOutOfMemoryException if so much host memory cannot be pinned
     */
    public static SpillStore create(GpuPool pool, long hostBytes, Path directory) {
        Objects.requireNonNull(pool, "pool");
        Objects.requireNonNull(directory, "directory");
        if (hostBytes < 0) {
            throw new IllegalArgumentException("the size of the host memory must not be negative");
        }
        if (hostBytes > MORE_THAN_ANY_HOST) {
            throw new IllegalArgumentException(
                    "the host memory is pinned at once, so its size cannot be " + ByteSize.format(hostBytes));
        }
        PoolParts parts = Facades.unwrap(pool);
        return new SpillStore(parts, new Store(parts.stores(), hostBytes, directory));
    }

    /**
     * Takes ownership of a buffer, from the caller or from its scope, and closes the object that was passed. The buffer
     * is not moved while other slices of its block are open. A buffer from a budget counts against that budget whenever
     * it is on the device.
     *
     * @param buffer an open buffer of the store's pool
     * @return the handle that brings the buffer back, which the caller or the store closes
     * @throws IllegalArgumentException if the buffer is from another pool, or its block is already in a store
     * @throws IllegalStateException if the buffer or the store is closed
     */
    public Spillable add(DeviceBuffer buffer) {
        return new Spillable(pool, store, store.add(Facades.unwrap(Objects.requireNonNull(buffer, "buffer"))));
    }

    /** {@return the bytes in host memory now, including the copies kept of buffers that were only read} */
    public long hostBytes() {
        return store.hostBytes();
    }

    /** {@return the bytes on disk now, including the copies kept of buffers that were only read} */
    public long diskBytes() {
        return store.diskBytes();
    }

    /**
     * Closes every {@link Spillable}, frees the host memory, and deletes the store's files. A view that has been
     * acquired stays valid until it is closed. Calling {@code close()} again does nothing.
     */
    @Override
    public void close() {
        store.close();
    }
}
