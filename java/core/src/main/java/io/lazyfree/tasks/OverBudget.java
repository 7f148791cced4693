package io.lazyfree.tasks;

import io.lazyfree.internal.spilling.NoRoom;

/** A try that a budget refused, before the pool was asked. */
final class OverBudget extends NoRoom {
    private static final long serialVersionUID = 1L;

    final transient Account account;

    OverBudget(Account account, long neededBytes) {
        super(neededBytes, false);
        this.account = account;
    }
}
