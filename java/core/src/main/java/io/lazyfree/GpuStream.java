package io.lazyfree;

import io.lazyfree.internal.Facade;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.StreamRef;

/**
 * A CUDA stream, as an argument to a pool. This object never owns the stream. There are three kinds:
 * <ul>
 *   <li>The {@linkplain #DEFAULT default} stream. A free on it makes no driver call.
 *   <li>A <em>raw</em> stream, from {@link #of} or {@link #PER_THREAD}. It needs no set-up, but each free that names it
 *       records an event, which takes several times as long.
 *   <li>A <em>registered</em> stream, from {@link GpuPool#register}. Its frees record events at first. They stop doing
 *       so after 1,024 frees in a row during which no other stream and no trim needed its memory.
 * </ul>
 *
 * <p>A stream reuses memory that another stream has freed once the work on that memory has finished. If a registered
 * stream has stopped recording events, others get its memory only after its next call, or when its registration is
 * closed. Failing both, the memory waits for the idle timeout, or until the pool needs it so much that it waits for the
 * whole device.
 */
@SuppressWarnings("exports") // Callers need nothing of the base class.
public final class GpuStream extends Facade<StreamRef> implements AutoCloseable {
    /** The legacy default stream, on which allocating and freeing are fastest. */
    public static final GpuStream DEFAULT = new GpuStream(StreamRef.DEFAULT);

    /** The per-thread default stream. For a virtual thread, that is the stream of its carrier at each call. */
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
     * Wraps a CUDA stream without registering it.
     *
     * @param handle a {@code CUstream} or {@code cudaStream_t}, which must exist during every call that it is passed to
     * @return a raw stream, which needs no closing
     * @throws IllegalArgumentException if the handle is negative
     */
    public static GpuStream of(long handle) {
        return new GpuStream(StreamRef.raw(handle));
    }

    /** {@return the CUDA handle} */
    public long handle() {
        return ref().handle;
    }

    /**
     * Ends a registration, and records one event on the stream. Call this before you destroy the stream. Blocks that
     * were allocated on it stay valid. Calling {@code close()} again, or on a stream that is not registered, does
     * nothing.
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
