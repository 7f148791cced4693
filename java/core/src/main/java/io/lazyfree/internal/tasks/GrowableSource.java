package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Growable;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.jni.BlockRequest;

/** Makes each growth of a buffer a request of its task, and keeps its charge at the whole granules that it takes. */
final class GrowableSource implements Growable.Source {
    private final PoolTasks tasks;
    private final Task task;
    private final Charge charge;
    private final StreamRef stream;
    private final Tag tag;

    private GrowableSource(PoolTasks tasks, Task task, StreamRef stream, Tag tag) {
        this.tasks = tasks;
        this.task = task;
        this.stream = stream;
        this.tag = tag;
        synchronized (Arbiter.LOCK) {
            this.charge = new Charge(task.account, 0, task);
        }
    }

    static Growable open(PoolTasks tasks, Task task, long maxBytes, StreamRef stream, Tag tag) {
        tasks.requireOpen(task.account);
        GrowableSource source = new GrowableSource(tasks, task, stream, tag);
        return tasks.pool().growable(maxBytes, stream, tag, source.charge, source);
    }

    @Override
    public boolean grow(Growable.Growth growth) {
        long more = BufferPool.inGranules(growth.to) - BufferPool.inGranules(growth.from);
        Tries room = new Tries(tasks, task.account, task, more, stream, tag);
        // To a queue, a request for no bytes is work that wants to begin.
        BlockRequest wanted = more > 0 ? room.wanted() : growth.wanted();
        return tasks.obtain(task, task.account, wanted, null, () -> once(growth, room.chargeForGrowth()));
    }

    /** The extra charge holds the room during the try. */
    private boolean once(Growable.Growth growth, Charge extra) {
        try {
            return growth.once(() -> {
                synchronized (Arbiter.LOCK) {
                    charge.resize(BufferPool.inGranules(growth.to));
                    extra.resize(0);
                }
            });
        } finally {
            extra.endTry();
            shrink(extra, 0);
        }
    }

    @Override
    public void shrunk(long bytes) {
        shrink(charge, BufferPool.inGranules(bytes));
    }

    private static void shrink(Charge charge, long bytes) {
        synchronized (Arbiter.LOCK) {
            if (charge.bytes != bytes) {
                charge.resize(bytes);
                Arbiter.roomMade(charge.account);
            }
        }
    }
}
