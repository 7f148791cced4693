package io.lazyfree;

import io.lazyfree.internal.jni.NativeCleaner;
import java.lang.ref.Reference;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps the memory that a CUDA graph uses out of other use, until the scope is closed.
 *
 * <pre>{@code
 * try (CaptureScope scope = pool.beginCapture(stream)) {
 *     // cuStreamBeginCapture; allocate, launch and free on the stream; cuStreamEndCapture
 *     scope.endCapture();
 *     // launch the graph as often as needed
 * }
 * }</pre>
 *
 * <p>The scope holds every block that is allocated, freed or {@linkplain GpuPool#useOn declared} on its streams before
 * {@link #endCapture}. It does so whenever the block is freed, and even if the capture fails. Until {@code endCapture},
 * only the thread that opened the scope can copy or fill buffers on those streams. If one of them is a blocking stream,
 * the same goes for the default stream.
 *
 * <h2>Captures without a scope</h2>
 *
 * <p>A scope is optional. Without one, a block that is freed or declared on a stream during its capture stays out of
 * other use until the graph, its executables and their launches are gone. Keep any other block that the graph uses
 * until its last launch, as you would with {@code cudaMalloc}. To free an older block on a raw stream during a capture,
 * name the stream in {@link GpuPool#free(long, GpuStream)}.
 *
 * <h2>Reuse within a capture</h2>
 *
 * <p>With or without a scope, a capture reuses the blocks that it has both allocated and freed on the same stream. Each
 * launch may therefore overwrite any block that was allocated in the capture, so allocate a graph's inputs beforehand.
 * Until the capture ends, do not destroy its streams or replace their dependencies with
 * {@code cuStreamUpdateCaptureDependencies}. There is no such reuse with {@link GpuPoolBuilder#debug}, in pinned or
 * managed memory, or with a strategy other than {@link AllocationStrategy#POOL}.
 */
public final class CaptureScope implements AutoCloseable {
    /** A graph can outlive every reference to its scope, and collecting the pool would unmap its memory. */
    private static final Set<CaptureScope> OPEN = ConcurrentHashMap.newKeySet();

    private final GpuPool pool;
    private final Reference<?> cleanup;
    private long scope;

    CaptureScope(GpuPool pool, long scope) {
        this.pool = pool;
        this.scope = scope;
        this.cleanup = NativeCleaner.dispose(this, NativeCleaner.Kind.SCOPE, scope);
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

    /**
     * Lets the pool reuse the scope's memory, so do not launch the graph again. If the scope holds any block, this
     * waits for the whole device. Calling {@code close()} again does nothing.
     */
    @Override
    public synchronized void close() {
        long released = scope;
        scope = 0;
        if (released != 0) {
            NativeCleaner.revoke(cleanup);
            OPEN.remove(this);
            pool.buffers.core().releaseCapture(released);
            pool.buffers.captureEnded(this);
        }
    }
}
