package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;

/** A try that a budget refused, before the pool was asked. */
final class OverBudget extends NoRoom {
    private static final long serialVersionUID = 1L;

    final transient Account account;

    private OverBudget(Account account, long neededBytes) {
        super(neededBytes, false);
        this.account = account;
    }

    @Override
    protected boolean mayOverflow() {
        return false;
    }

    /** As from the pool, a need of 0 says that no amount would help. The arbiter's lock is held. */
    static OverBudget of(Account full, long bytes) {
        return new OverBudget(full, bytes > full.capacity() ? 0 : bytes - full.room());
    }
}
