package io.lazyfree.internal.tasks;

import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The tasks that hold memory of one account, by whether they can go on. Each set has the oldest first. */
final class Holders {
    private static final Comparator<Task> BY_AGE =
            Comparator.<Task>comparingLong(task -> task.age).thenComparingLong(task -> task.number);

    final NavigableSet<Task> running = new TreeSet<>(BY_AGE);
    /** Those that wait, and can be rolled back. */
    final NavigableSet<Task> repeatable = new TreeSet<>(BY_AGE);
    /** Those that wait, and cannot. */
    final NavigableSet<Task> unrepeatable = new TreeSet<>(BY_AGE);
    /** Kept in a pool's root: the tasks that may be in the wrong sets. Nobody sorts them until a request waits. */
    final Set<Task> changed = new LinkedHashSet<>();

    /** How many wait in each account's queue. */
    private final Map<Account, Integer> awaited = new HashMap<>();
    private int async;

    int count() {
        return running.size() + repeatable.size() + unrepeatable.size();
    }

    boolean anyWaitsAsynchronously() {
        return async > 0;
    }

    Set<Account> awaited() {
        return awaited.keySet();
    }

    void add(Task task, Task.Status status) {
        setFor(status).add(task);
        async += status.kind() == Task.Wait.ASYNC ? 1 : 0;
        if (status.awaited() != null) {
            awaited.merge(status.awaited(), 1, Integer::sum);
        }
    }

    void remove(Task task, Task.Status status) {
        setFor(status).remove(task);
        async -= status.kind() == Task.Wait.ASYNC ? 1 : 0;
        if (status.awaited() != null) {
            awaited.computeIfPresent(status.awaited(), (account, count) -> count == 1 ? null : count - 1);
        }
    }

    private Set<Task> setFor(Task.Status status) {
        return status.kind() == Task.Wait.NONE ? running : status.isRepeatable() ? repeatable : unrepeatable;
    }

    /** Whether the holders, but for some, may have so many bytes between them. It stops as soon as it knows. */
    boolean mayHold(Account account, long bytes, List<Task> except) {
        Set<Long> counted = new HashSet<>();
        long lacking = bytes;
        for (Set<Task> tasks : List.of(running, repeatable, unrepeatable)) {
            for (Iterator<Task> each = tasks.iterator(); lacking > 0 && each.hasNext();) {
                Task task = each.next();
                if (!except.contains(task)) {
                    // The charge for a try that is under way fills a budget, but not the pool.
                    lacking -= task.mostHeldIn(account, (owner, block) -> counted.add(block))
                            - (account.isRoot() ? task.bytesInTry : 0);
                }
            }
        }
        return lacking <= 0;
    }

    /** The oldest few, for a log. */
    String describe(Account account) {
        return Stream.of(running, repeatable, unrepeatable).flatMap(Set::stream).limit(8)
                .map(task -> task.describe(account)).collect(Collectors.joining(", "));
    }
}
