package io.lazyfree;

import io.lazyfree.internal.jni.NativeCleaner;
import java.lang.ref.Reference;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps the memory that a CUDA graph saw, until the scope is closed.
 *
 * <p>A capture needs no scope: a block that is freed in it stays out of other use until the graph is gone. A scope also
 * keeps the blocks that are freed after the capture, and lets you choose the moment at which all of them go.
 *
 * <pre>{@code
 * try (CaptureScope scope = pool.beginCapture(stream)) {
 *     // cuStreamBeginCapture; allocate, launch and free on the stream; cuStreamEndCapture
 *     scope.endCapture();
 *     // launch the graph as often as needed
 * }
 * }</pre>
 *
 * <p>The scope holds each block that is allocated, freed or {@linkplain GpuPool#useOn declared} on its
 * streams before {@link #endCapture}, whether or not the capture succeeds. Only the capture itself reuses
 * blocks: those that it has both allocated and freed on one stream.
 */
public final class CaptureScope implements AutoCloseable {
    /** A graph can outlive every reference to its scope, and collecting the pool would unmap its memory. */
    private static final Set<CaptureScope> OPEN = ConcurrentHashMap.newKeySet();

    private final GpuPool pool;
    private final Reference<?> will;
    private long scope;

    CaptureScope(GpuPool pool, long scope) {
        this.pool = pool;
        this.scope = scope;
        this.will = NativeCleaner.dispose(this, NativeCleaner.Kind.SCOPE, scope);
        OPEN.add(this);
        pool.buffers.captureBegan(this);
    }

    /** A closed pool has no memory left to keep. */
    static void forgetThoseOf(GpuPool closed) {
        if (!OPEN.isEmpty()) {
            OPEN.removeIf(open -> open.pool == closed);
        }
    }

    /** Stops adding blocks to the scope. Call it after {@code cuStreamEndCapture}. */
    public synchronized void endCapture() {
        if (scope != 0) {
            pool.buffers.core().endCapture(scope);
            pool.buffers.captureEnded(this);
        }
    }

    /** Lets the memory go, so do not launch the graph again. If there is any, this waits for the whole device. */
    @Override
    public synchronized void close() {
        long released = scope;
        scope = 0;
        if (released != 0) {
            NativeCleaner.revoke(will);
            OPEN.remove(this);
            pool.buffers.core().releaseCapture(released);
            pool.buffers.captureEnded(this);
        }
    }
}
