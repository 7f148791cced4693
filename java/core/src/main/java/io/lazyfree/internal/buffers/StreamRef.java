package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.NativeTransfers;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A CUDA stream, as a pool is told of it: the default stream, a raw handle or a registration. */
public final class StreamRef {
    public static final StreamRef DEFAULT = new StreamRef(0, 0, null);

    /** What native code knows the stream by. */
    public final long token;
    public final long handle;

    private final @Nullable BufferPool pool;
    private volatile boolean closed;
    /** The object that stands for it in the API. */
    private @Nullable Object facade;

    StreamRef(long handle, long token, @Nullable BufferPool pool) {
        this.handle = handle;
        this.token = token;
        this.pool = pool;
    }

    public static StreamRef raw(long handle) {
        if (handle < 0) {
            throw new IllegalArgumentException(String.format("0x%x is not a CUDA stream handle", handle));
        }
        return new StreamRef(handle, handle, null);
    }

    public void setFacade(Object facade) {
        this.facade = facade;
    }

    public Object facade() {
        return Objects.requireNonNull(facade);
    }

    /** Whether it is neither the default stream nor a registration. */
    public boolean isRaw() {
        return token > 0;
    }

    /** Whether it is a registration that has ended. */
    public boolean isClosed() {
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
    long tokenIn(BufferPool user) {
        return pool == null || pool == user || closed ? token : handle;
    }

    /** Those of the pool that knows the token, which for a raw stream is any. */
    NativeTransfers transfersOr(NativeTransfers any) {
        return pool == null ? any : pool.transfers();
    }

    public synchronized void close() {
        if (pool != null && !closed) {
            pool.core().unregister(token);
            closed = true;
        }
    }

    @Override
    public String toString() {
        return String.format("0x%x%s", handle, pool == null ? "" : ", registered");
    }
}
