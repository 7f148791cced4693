package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.Growable;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;

/** Makes each growth of a buffer a request of its task, and keeps its charge at its size. */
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
        long more = Account.occupied(growth.to) - Account.occupied(growth.from);
        Tries room = new Tries(tasks, task.account, task, more, stream, tag);
        return tasks.obtain(task, task.account, growth.wanted(), null, () -> once(growth, room.chargeForGrowth()));
    }

    /** The extra charge holds the room during the try. */
    private boolean once(Growable.Growth growth, Charge extra) {
        try {
            return growth.once(() -> {
                synchronized (Arbiter.LOCK) {
                    charge.resize(Account.occupied(growth.to));
                    extra.resize(0);
                }
            });
        } finally {
            shrink(extra, 0);
        }
    }

    @Override
    public void shrunk(long bytes) {
        shrink(charge, Account.occupied(bytes));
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
