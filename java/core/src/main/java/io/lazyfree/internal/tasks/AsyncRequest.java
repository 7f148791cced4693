package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.View;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** A request that waits with no thread. The caller makes its first try, and a worker makes the others. */
final class AsyncRequest extends Request<View> implements Runnable {
    private final CompletableFuture<View> future = new CompletableFuture<>();

    AsyncRequest(PoolTasks owner, Task task, Tries tries) {
        super(owner, task, null, task.account, tries.wanted(), tries);
        // A worker may be in a try when the scope closes, and would take the memory that the scope then frees.
        tries.stopWith(this);
    }

    /** The caller may have had a refusal already. Cancelling the result ends the request. */
    CompletableFuture<View> start(@Nullable NoRoom earlier) {
        step(earlier);
        future.whenComplete((buffer, error) -> {
            if (error instanceof CancellationException cancelled) {
                Arbiter.cancel(this, cancelled);
            }
        });
        return future;
    }

    @Override
    public void run() {
        step(null);
    }

    private void step(@Nullable NoRoom earlier) {
        try {
            if (advance(earlier) && !future.complete(result())) {
                result().close();
            }
        } catch (Throwable e) {
            future.completeExceptionally(e);
        }
    }

    @Override
    boolean isBlocking() {
        return false;
    }

    @Override
    void resume() {
        Background.execute(this);
    }
}
