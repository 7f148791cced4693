package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.StreamRef;

/**
 * A CUDA stream, as a pool is told of it. It never owns the stream.
 *
 * <p>A stream from {@link GpuPool#register} frees without an event, which makes it several times as fast. One
 * from {@link #of} needs no set-up, and records an event at each free.
 */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class GpuStream extends Facade<StreamRef> implements AutoCloseable {
    /** The legacy default stream. It is the fastest of all. */
    public static final GpuStream DEFAULT = new GpuStream(StreamRef.DEFAULT);

    /** The default stream of the calling thread. For a virtual thread, that is its carrier's. */
    public static final GpuStream PER_THREAD = of(2);

    /** What native code knows the stream by. It is kept here too, which saves a warm call two loads. */
    final long token;

    GpuStream(StreamRef stream) {
        super(stream);
        this.token = stream.token;
        stream.setFacade(this);
    }

    static GpuStream of(StreamRef stream) {
        return (GpuStream) stream.facade();
    }

    StreamRef ref() {
        return Facades.unwrap(this);
    }

    /**
     * Wraps a raw handle.
     *
     * @param handle a {@code CUstream} or {@code cudaStream_t} that exists during every call it is passed to
     * @return a stream that needs no closing
     */
    public static GpuStream of(long handle) {
        return new GpuStream(StreamRef.raw(handle));
    }

    /** {@return the CUDA handle} */
    public long handle() {
        return ref().handle;
    }

    /**
     * Ends a registration, recording one event. Call it before the stream is destroyed. Blocks from
     * the stream stay valid. It does nothing the second time, or to a stream that is not registered.
     *
     * @throws IllegalStateException while a capture scope is open on the stream
     */
    @Override
    public void close() {
        ref().close();
    }

    @Override
    public String toString() {
        return "GpuStream[" + ref() + "]";
    }
}
