package io.lazyfree.internal.tasks;

import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Finds queues that wait only for each other. A queue waits for its account's holders, and so for the queues in which
 * those wait, in any pool. Most cycles are one queue. The arbiter's lock is held.
 */
final class WaitCycle {
    private WaitCycle() {}

    /**
     * The accounts of the cycle that one is part of, by the age of their oldest requests. There are none while anyone
     * can go on, or while the account waits for a cycle that does not wait for it, which is resolved first.
     */
    static List<Account> of(Account start) {
        if (!isStuck(start)) {
            return List.of();
        }
        Map<Account, Set<Account>> awaitedBy = new HashMap<>(Map.of(start, new HashSet<>()));
        Deque<Account> pending = new ArrayDeque<>(List.of(start));
        while (!pending.isEmpty()) {
            Account account = pending.pop();
            for (Account awaited : List.copyOf(account.holders.awaited())) {
                if (!awaitedBy.containsKey(awaited)) {
                    if (!isStuck(awaited)) {
                        return List.of();
                    }
                    awaitedBy.put(awaited, new HashSet<>());
                    pending.push(awaited);
                }
                awaitedBy.get(awaited).add(account);
            }
        }
        Set<Account> cycle = new HashSet<>(List.of(start));
        for (pending.push(start); !pending.isEmpty();) {
            awaitedBy.get(pending.pop()).stream().filter(cycle::add).forEach(pending::push);
        }
        return cycle.size() < awaitedBy.size() ? List.of() : cycle.stream()
                .sorted(Comparator.comparing(account -> account.queue.head(), WaitQueue.BY_AGE)).toList();
    }

    private static boolean isStuck(Account account) {
        WaitQueue queue = account.queue;
        Task.listChanged(account.root);
        return !queue.isEmpty() && account.holders.running.isEmpty() && queue.areAllAsleep()
                && queue.nextToTry() == null && !queue.head().awaitsCapture();
    }
}
