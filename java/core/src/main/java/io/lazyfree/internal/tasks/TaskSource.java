package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.Growable;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.ScopeSource;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.buffers.View;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Makes the buffers of a task's scope. */
final class TaskSource implements ScopeSource {
    private final PoolTasks tasks;
    private final Task task;
    /** Null for a task that is its scope, and ends with that. A run ends its own, after it has dealt with these. */
    private final @Nullable KeptBuffers kept;

    TaskSource(PoolTasks tasks, Task task, @Nullable KeptBuffers kept) {
        this.tasks = tasks;
        this.task = task;
        this.kept = kept;
    }

    @Override
    public View allocate(long bytes, StreamRef stream, Tag tag) {
        NoRoom refusal = null;
        try {
            View buffer = allocateIfClear(bytes, stream, tag);
            if (buffer != null) {
                return buffer;
            }
        } catch (NoRoom e) {
            refusal = e;
        }
        Tries tries = new Tries(tasks, task.account, task, bytes, stream, tag);
        return tasks.obtain(task, task.account, tries.wanted(), refusal, tries);
    }

    @Override
    public @Nullable View tryAllocate(long bytes, StreamRef stream) {
        try {
            return tryInTurn(bytes, stream);
        } catch (NoRoom refusal) {
            return tasks.pool().retryOrNull(refusal, () -> tryInTurn(bytes, stream));
        }
    }

    private @Nullable View tryInTurn(long bytes, StreamRef stream) {
        View buffer = allocateIfClear(bytes, stream, Tag.NONE);
        if (buffer != null) {
            return buffer;
        }
        Tries tries = new Tries(tasks, task.account, task, bytes, stream, Tag.NONE);
        Request<View> request = new BlockingRequest<>(tasks, task, task.account, tries.wanted(), tries);
        synchronized (Arbiter.LOCK) {
            request.requireWanted();
            if (Arbiter.gateFor(request) != null) {
                return null;
            }
        }
        return tries.get();
    }

    @Override
    public CompletableFuture<View> allocateAsync(long bytes, StreamRef stream, @Nullable NoRoom refusal) {
        Tries tries = new Tries(tasks, task.account, task, bytes, stream, Tag.NONE);
        return new AsyncRequest(tasks, task, tries).start(refusal);
    }

    @Override
    public @Nullable View allocateIfClear(long bytes, StreamRef stream, Tag tag) {
        if (bytes == 0) {
            tasks.requireOpen(task.account);
            return tasks.pool().buffer(0, stream, tag);
        }
        long occupied = Account.occupied(bytes);
        Charge charge;
        synchronized (Arbiter.LOCK) {
            if (task.rolledBack || !task.account.isClearFor(occupied)) {
                return null;
            }
            charge = Charge.forTry(task.account, occupied, task);
        }
        return tasks.allocate(charge, bytes, stream, tag);
    }

    @Override
    public Growable growable(long maxBytes, StreamRef stream, Tag tag) {
        return GrowableSource.open(tasks, task, maxBytes, stream, tag);
    }

    @Override
    public void kept(View buffer) {
        tasks.handOver(buffer);
        if (kept != null) {
            kept.add(buffer);
        }
    }

    @Override
    public void closed() {
        if (kept == null) {
            tasks.end(task);
        }
    }
}
