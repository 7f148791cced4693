package io.lazyfree;

import io.lazyfree.internal.loading.Afterlife;
import java.lang.ref.Reference;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps the memory that a CUDA graph saw, for as long as the graph may be launched.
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
 * streams before {@link #endCapture}, whether or not the capture succeeds.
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
        this.will = Afterlife.dispose(this, Afterlife.Kind.SCOPE, scope);
        OPEN.add(this);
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
            pool.core().endCapture(scope);
        }
    }

    /** Lets the memory go. Its reuse waits for launches that are already queued; do not launch again. */
    @Override
    public synchronized void close() {
        long released = scope;
        scope = 0;
        if (released != 0) {
            Afterlife.revoke(will);
            OPEN.remove(this);
            pool.core().releaseCapture(released);
        }
    }
}
