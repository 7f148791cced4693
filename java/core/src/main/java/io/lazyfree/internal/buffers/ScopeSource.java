package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.BlockRequest;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Makes the buffers of a {@link Scope}, which belong to no scope yet. It is called with no lock held. */
public interface ScopeSource {
    View allocate(long bytes, StreamRef stream, Tag tag);

    /** It spills, but returns null where {@link #allocate} would wait or give a report. */
    @Nullable View tryAllocate(long bytes, StreamRef stream);

    /** Makes one try, which throws {@link NoRoom}, unless an older request waits or a budget is full. */
    @Nullable View allocateIfClear(long bytes, StreamRef stream, Tag tag);

    /** Follows {@link #allocateIfClear}, with its refusal if it tried. Cancelling the result ends the request. */
    CompletableFuture<View> allocateAsync(long bytes, StreamRef stream, @Nullable NoRoom refusal);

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
                try {
                    return allocateIfClear(bytes, stream, Tag.NONE);
                } catch (NoRoom refusal) {
                    return pool.retryOrNull(refusal, () -> allocateIfClear(bytes, stream, Tag.NONE));
                }
            }

            @Override
            public View allocateIfClear(long bytes, StreamRef stream, Tag tag) {
                return pool.bufferOnce(bytes, stream, tag, null);
            }

            @Override
            public CompletableFuture<View> allocateAsync(long bytes, StreamRef stream, @Nullable NoRoom refusal) {
                BlockRequest request = new BlockRequest(bytes, stream.token, 0);
                return CompletableFuture.supplyAsync(() -> pool.retryOrFail(request, Objects.requireNonNull(refusal),
                        () -> allocateIfClear(bytes, stream, Tag.NONE)), Runnable::run);
            }
        };
    }
}
