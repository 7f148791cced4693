package io.lazyfree;

import org.jspecify.annotations.Nullable;

/**
 * A CUDA stream, as a pool is told of it. It never owns the stream.
 *
 * <p>A stream from {@link GpuPool#register} frees without an event, which makes it several times as fast. One
 * from {@link #of} needs no set-up, and records an event at each free.
 */
public final class GpuStream implements AutoCloseable {
    /** The legacy default stream. It is the fastest of all. */
    public static final GpuStream DEFAULT = new GpuStream(0, 0, null);

    /** The default stream of the calling thread. For a virtual thread, that is its carrier's. */
    public static final GpuStream PER_THREAD = new GpuStream(2, 2, null);

    /** What native code knows the stream by. */
    final long token;

    private final long handle;
    private final @Nullable GpuPool pool;
    private volatile boolean closed;

    GpuStream(long handle, long token, @Nullable GpuPool pool) {
        this.handle = handle;
        this.token = token;
        this.pool = pool;
    }

    /**
     * Wraps a raw handle.
     *
     * @param handle a {@code CUstream} or {@code cudaStream_t} that exists during every call it is passed to
     * @return a stream that needs no closing
     */
    public static GpuStream of(long handle) {
        if (handle < 0) {
            throw new IllegalArgumentException(String.format("0x%x is not a CUDA stream handle", handle));
        }
        return new GpuStream(handle, handle, null);
    }

    /** {@return the CUDA handle} */
    public long handle() {
        return handle;
    }

    boolean isClosed() {
        return closed;
    }

    /** Like {@link #isClosed}, but waits for a {@link #close} that is in progress. */
    synchronized boolean endsClosed() {
        return closed;
    }

    /** Whether the stream is sure to exist, though no caller has just vouched for it. */
    boolean exists() {
        return token == 0 || (pool != null && !closed);
    }

    /** What a pool knows the stream by, even if it is registered with another. */
    long tokenIn(GpuPool user) {
        return pool == null || pool == user || closed ? token : handle;
    }

    /** Those of the pool that knows the token, which for a raw stream is any. */
    NativeTransfers transfersOr(NativeTransfers any) {
        return pool == null ? any : pool.transfers();
    }

    /**
     * Ends a registration, recording one event. Call it before the stream is destroyed. Blocks from
     * the stream stay valid. It does nothing the second time, or to a stream that is not registered.
     *
     * @throws IllegalStateException while a capture scope is open on the stream
     */
    @Override
    public synchronized void close() {
        if (pool != null && !closed) {
            pool.core().unregister(token);
            closed = true;
        }
    }

    @Override
    public String toString() {
        return String.format("GpuStream[0x%x%s]", handle, pool == null ? "" : ", registered");
    }
}
