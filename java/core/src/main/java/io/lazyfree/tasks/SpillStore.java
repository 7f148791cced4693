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
 * <p>When the pool, or a {@link Budget} that they count against, has no room, idle buffers move to pinned host memory
 * and from there to disk. They are chosen from all the pool's stores, by their last use and the room that they free. A
 * move follows the work queued on the buffer's stream and on those declared for it. If a file cannot be written and
 * nothing else makes room, the allocation throws {@link UncheckedIOException}, and every buffer is whole. A buffer that
 * a copy is using, or that a graph holds, is not moved.
 *
 * <p>Spilled data does not outlast the process, however that ends. A store that is collected with all its
 * {@link Spillable}s is closed, with a warning.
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
     * @param pool whose buffers it holds
     * @param hostBytes the pinned memory to spill to, which is taken at once; with 0, buffers go straight to disk
     * @param directory where it makes its files, which have no name; it is created whenever it is missing
     * @return a store, which the caller closes
     * @throws UncheckedIOException if no file can be made there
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
     * Takes a buffer over, from the caller or from its scope. The object that was passed is closed. While other views
     * of its block are open, it is not moved.
     *
     * @param buffer an open buffer of the store's pool; one from a budget counts against that whenever it is on the
     *     device
     * @return the handle that brings it back, which the caller or the store closes
     * @throws IllegalArgumentException if it is of another pool, or its block is in a store already
     * @throws IllegalStateException if the buffer or the store is closed
     */
    public Spillable add(DeviceBuffer buffer) {
        return new Spillable(pool, store, store.add(Facades.unwrap(Objects.requireNonNull(buffer, "buffer"))));
    }

    /** {@return the bytes of the buffers that are in host memory now} */
    public long hostBytes() {
        return store.hostBytes();
    }

    /** {@return the bytes of the buffers that are on disk now} */
    public long diskBytes() {
        return store.diskBytes();
    }

    /**
     * Closes every {@link Spillable}, frees the host memory, and deletes the store's files. A buffer that is acquired
     * stays valid until it is closed. Calling it again does nothing.
     */
    @Override
    public void close() {
        store.close();
    }
}
