package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.BlockRequest;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Makes the buffers of a {@link Scope}, which belong to no scope yet. It is called with no lock held. */
public interface ScopeSource {
    View allocate(long bytes, StreamRef stream, Tag tag);

    /** It spills, but returns null where {@link #allocate} would wait or give a report. */
    @Nullable View tryAllocate(long bytes, StreamRef stream);

    /** It never throws. Cancelling the result ends the request. */
    CompletableFuture<View> allocateAsync(long bytes, StreamRef stream);

    Growable growable(long maxBytes, StreamRef stream, Tag tag);

    /** Follows {@link Scope#keep}. */
    default void kept(View buffer) {}

    /** Follows the closing of the scope's buffers, once, even if that failed. */
    default void closed() {}

    /** The source of a scope that is no task, and so has nobody to wait for. */
    static ScopeSource of(BufferPool pool) {
        return new ScopeSource() {
            @Override
            public View allocate(long bytes, StreamRef stream, Tag tag) {
                return pool.buffer(bytes, stream, tag);
            }

            @Override
            public Growable growable(long maxBytes, StreamRef stream, Tag tag) {
                return pool.growable(maxBytes, stream, tag, null, Growable.Growth::obtain);
            }

            @Override
            public @Nullable View tryAllocate(long bytes, StreamRef stream) {
                return pool.tryBuffer(() -> pool.bufferOnce(bytes, stream, Tag.NONE, null));
            }

            @Override
            public CompletableFuture<View> allocateAsync(long bytes, StreamRef stream) {
                Supplier<View> once = () -> pool.bufferOnce(bytes, stream, Tag.NONE, null);
                return new CompletableFuture<View>().completeAsync(() -> {
                    try {
                        return once.get();
                    } catch (NoRoom refusal) {
                        return pool.retryOrFail(new BlockRequest(bytes, stream.token, 0), refusal, once);
                    }
                }, Runnable::run);
            }
        };
    }
}
