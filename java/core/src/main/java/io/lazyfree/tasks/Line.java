package io.lazyfree.tasks;

import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** The tasks that compete for one limit, and the requests that wait for it. The arbiter's lock guards it. */
final class Line {
    static final Comparator<Request> REQUESTS_BY_AGE =
            Comparator.<Request>comparingLong(request -> request.task.birth).thenComparingLong(Request::serial);
    private static final Comparator<Task> TASKS_BY_AGE = Comparator.comparingLong(task -> task.birth);

    private final NavigableSet<Task> members = new TreeSet<>(TASKS_BY_AGE);
    /** The members that are not asleep in a line. */
    private final Set<Task> running = new LinkedHashSet<>();
    private final NavigableSet<Request> queue = new TreeSet<>(REQUESTS_BY_AGE);
    /** The requests that were made under this limit and are in any line, this or another. */
    private final Set<Request> subjects = new HashSet<>();

    private long changedAt;
    private long finishedAttempts;

    void join(Task task) {
        members.add(task);
    }

    void leave(Task task) {
        members.remove(task);
        running.remove(task);
    }

    void setRunning(Task member, boolean isRunning) {
        if (isRunning) {
            running.add(member);
        } else {
            running.remove(member);
        }
    }

    /** The oldest first. */
    NavigableSet<Task> members() {
        return members;
    }

    Collection<Task> running() {
        return running;
    }

    /** The oldest task's first. */
    NavigableSet<Request> queue() {
        return queue;
    }

    Set<Request> subjects() {
        return subjects;
    }

    @Nullable Request head() {
        return queue.isEmpty() ? null : queue.first();
    }

    /** The head, unless that is trying. */
    @Nullable Request firstAsleep() {
        for (Request request : queue) {
            if (request.isAsleep()) {
                return request;
            }
        }
        return null;
    }

    /** The sleeping request, in any line, of the youngest member that has one of a kind. */
    @Nullable Request youngest(Predicate<Request> kind) {
        for (Task task : members.descendingSet()) {
            for (Request request : task.requests()) {
                if (request.isAsleep() && kind.test(request)) {
                    return request;
                }
            }
        }
        return null;
    }

    boolean hasOlderThan(Task task) {
        return !queue.isEmpty() && queue.first().task.birth < task.birth;
    }

    /** When room was last made, on the clock of {@link Lines}. */
    long changedAt() {
        return changedAt;
    }

    void changeAt(long time) {
        changedAt = time;
    }

    /** How many attempts have ended other than by a rollback. */
    long finishedAttempts() {
        return finishedAttempts;
    }

    void countFinishedAttempt() {
        finishedAttempts++;
    }
}
