package io.lazyfree;

import io.lazyfree.internal.observing.Logs;
import java.lang.System.Logger.Level;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.util.Objects;
import java.util.concurrent.locks.StampedLock;
import org.jspecify.annotations.Nullable;

/**
 * A block that frees itself exactly once, and that no stale {@link GpuPool#free} can free.
 *
 * <p>Copies follow the work queued on the stream of the allocation, and return when the bytes have
 * arrived. A buffer that is collected without being closed is reported with its tag, and stays
 * allocated until the pool closes, because its address may still be in use.
 */
public final class DeviceBuffer implements AutoCloseable {
    private final GpuPool pool;
    private final long address;
    private final long size;
    private final LeakReport state;
    private final Cleaner.Cleanable cleanable;
    /** Copies share it, so that closing waits for them. */
    private final StampedLock lock = new StampedLock();

    DeviceBuffer(GpuPool pool, long address, long size, AllocationTag tag, @Nullable Throwable origin) {
        this.pool = pool;
        this.address = address;
        this.size = size;
        this.state = new LeakReport(size, tag, origin);
        this.cleanable = Native.CLEANER.register(this, state);
    }

    /**
     * {@return the device address, or 0 for an empty buffer}
     *
     * @throws IllegalStateException if the buffer or its pool is closed
     */
    public long address() {
        requireOpen();
        return address;
    }

    /** {@return the size in bytes} */
    public long size() {
        return size;
    }

    /**
     * Copies a whole array to the start of the buffer.
     *
     * @param source the bytes
     */
    public void copyFrom(byte[] source) {
        copyFrom(ByteBuffer.wrap(source), 0);
    }

    /**
     * Fills a whole array from the start of the buffer.
     *
     * @param target where the bytes go
     */
    public void copyTo(byte[] target) {
        copyTo(ByteBuffer.wrap(target), 0);
    }

    /**
     * Copies the remaining bytes of a heap or direct buffer, and advances its position.
     *
     * @param source the bytes
     * @param offset where in this buffer they go
     * @throws IndexOutOfBoundsException if they do not fit
     */
    public void copyFrom(ByteBuffer source, long offset) {
        if (source.isDirect() || source.hasArray()) {
            copy(source, offset, true);
        } else {
            // A read-only heap buffer hides its array.
            copy(ByteBuffer.allocate(source.remaining()).put(source.duplicate()).flip(), offset, true);
            source.position(source.limit());
        }
    }

    /**
     * Fills the remaining bytes of a heap or direct buffer, and advances its position.
     *
     * @param target where the bytes go
     * @param offset where in this buffer they come from
     * @throws IndexOutOfBoundsException if this buffer has too few
     */
    public void copyTo(ByteBuffer target, long offset) {
        if (target.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        copy(target, offset, false);
    }

    private void copy(ByteBuffer host, long offset, boolean toDevice) {
        ByteBuffer part = host.slice();
        int length = part.remaining();
        Objects.checkFromIndexSize(offset, length, size);
        long stamp = lock.readLock();
        try {
            requireOpen();
            pool.core().copy(address, offset, part, toDevice);
        } finally {
            lock.unlockRead(stamp);
            // Otherwise a buffer could be reported as never closed while it is in use.
            Reference.reachabilityFence(this);
        }
        host.position(host.position() + length);
    }

    private void requireOpen() {
        if (state.closed || pool.isClosed()) {
            throw new IllegalStateException(state.closed ? "the buffer is closed" : "the pool is closed");
        }
    }

    /** Frees the block on the stream of its allocation. It does nothing the second time, or once the pool is closed. */
    @Override
    public void close() {
        long stamp = lock.writeLock();
        boolean wasOpen = !state.closed;
        state.closed = true;
        lock.unlockWrite(stamp);
        if (wasOpen) {
            cleanable.clean();
            pool.freeBuffer(address);
        }
    }

    /** Runs when the buffer is closed or collected. */
    private static final class LeakReport implements Runnable {
        private final long size;
        private final AllocationTag tag;
        private final @Nullable Throwable origin;
        private volatile boolean closed;

        LeakReport(long size, AllocationTag tag, @Nullable Throwable origin) {
            this.size = size;
            this.tag = tag;
            this.origin = origin;
        }

        @Override
        public void run() {
            if (!closed && size > 0) {
                String text = "a DeviceBuffer of " + ByteSize.format(size) + " (" + tag + ") was never closed";
                Logs.log(Level.WARNING, text, origin);
            }
        }
    }
}
