package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Payer;
import org.jspecify.annotations.Nullable;

/** One block's bytes in an account, and the task that is expected to free them. The arbiter's lock guards it. */
final class Charge implements Payer {
    private static long lastNumber;

    final Account account;
    /** Only that of a growable buffer changes. */
    long bytes;

    private final long number = ++lastNumber;
    private @Nullable Task holder;

    Charge(Account account, long bytes, @Nullable Task holder) {
        this.account = account;
        this.bytes = bytes;
        this.holder = holder;
        account.addUsed(bytes, number);
        countInHolder(1);
    }

    /** A charge that comes before its block. The caller must call {@link #endTry}. */
    static Charge forTry(Account account, long bytes, @Nullable Task holder) {
        if (holder != null) {
            holder.bytesInTry = bytes;
        }
        return new Charge(account, bytes, holder);
    }

    /** Notes that the block has come, or never will. It needs no lock. */
    void endTry() {
        if (holder != null) {
            holder.bytesInTry = 0;
        }
    }

    static long lastNumber() {
        return lastNumber;
    }

    /** Another charge of the same account and task. */
    Charge another(long size) {
        return new Charge(account, size, holder);
    }

    void resize(long size) {
        account.addUsed(size - bytes, number);
        if (holder != null) {
            holder.addHeld(size - bytes);
        }
        bytes = size;
    }

    /** The block leaves its scope, for the caller of {@code keep} or for a store. */
    void handOver() {
        countInHolder(-1);
        holder = null;
    }

    /** Only the room for a spillable buffer is of another account than its task. Its number stands for its address. */
    private void countInHolder(int change) {
        if (holder != null && holder.account == account) {
            holder.addHeld(change * bytes);
        } else if (holder != null) {
            holder.countAcquired(-number, account, bytes, change);
        }
    }

    void refund() {
        handOver();
        account.addUsed(-bytes, number);
    }

    @Override
    public void freed(BufferPool pool, long address, long watch) {
        if (watch == 0) {
            Arbiter.refund(this);
        } else {
            PoolTasks.of(pool).graphs().add(this, address, watch);
        }
    }
}
