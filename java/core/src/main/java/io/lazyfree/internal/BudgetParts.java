package io.lazyfree.internal;

import io.lazyfree.internal.tasks.Account;
import io.lazyfree.internal.tasks.PoolTasks;

/**
 * What stands behind a public budget.
 *
 * @param pool its pool
 * @param tasks that pool's tasks
 * @param account its own bytes and settings
 */
public record BudgetParts(PoolParts pool, PoolTasks tasks, Account account) {
    /** Returns the public form of {@link PoolTasks#openScope}. */
    public Object openScope(boolean isOnStack) {
        return pool.wrap(tasks.openScope(account, isOnStack));
    }
}
