package io.lazyfree.tasks;

import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;

/**
 * Lines that wait only for each other. A line waits for its members, and so for the lines in which those stand. Most
 * knots are one line; nested budgets, and tasks that are in several, make larger ones. The arbiter's lock is held.
 */
final class Knot {
    private final Set<Line> lines;

    private Knot(Set<Line> lines) {
        this.lines = lines;
    }

    /**
     * The knot that a line is part of, if any. There is none while the line waits for a knot that does not wait for
     * it, which is untied first.
     *
     * @param despiteRunning whether to go on past members that are not asleep, for the caller to judge
     */
    static @Nullable Knot of(Line start, boolean despiteRunning) {
        Predicate<Line> isStill = line -> {
            Request head = line.head();
            return despiteRunning ? line.firstAsleep() != null
                    : head != null && head.isAsleep() && line.running().isEmpty();
        };
        if (!isStill.test(start)) {
            return null;
        }
        Map<Line, Set<Line>> awaitedBy = new HashMap<>(Map.of(start, new HashSet<>()));
        Deque<Line> pending = new ArrayDeque<>(List.of(start));
        while (!pending.isEmpty()) {
            Line line = pending.pop();
            for (Task member : line.members().descendingSet()) {
                for (Request request : member.requests()) {
                    Line awaited = request.awaited().line;
                    if (despiteRunning && !request.isAsleep()) {
                        continue;
                    }
                    if (!awaitedBy.containsKey(awaited)) {
                        if (!isStill.test(awaited)) {
                            return null;
                        }
                        awaitedBy.put(awaited, new HashSet<>());
                        pending.push(awaited);
                    }
                    awaitedBy.get(awaited).add(line);
                }
            }
        }
        Set<Line> waitingForStart = new HashSet<>(List.of(start));
        for (pending.push(start); !pending.isEmpty();) {
            awaitedBy.get(pending.pop()).stream().filter(waitingForStart::add).forEach(pending::push);
        }
        return waitingForStart.size() == awaitedBy.size() ? new Knot(waitingForStart) : null;
    }

    /** For how long every member that is not asleep has been seen parked: for ever, if there is none. */
    long stalledNanos() {
        long now = System.nanoTime();
        return leastOfRunning(task -> task.parkedFor(now));
    }

    /** The part of the last {@link #stalledNanos} in which none of them had a time-out. */
    long blockedNanos() {
        return leastOfRunning(Task::blockedFor);
    }

    private long leastOfRunning(ToLongFunction<Task> nanos) {
        return lines.stream().flatMap(line -> line.running().stream()).mapToLong(nanos).min().orElse(Long.MAX_VALUE);
    }

    /** The request of the oldest task that waits. */
    Request oldest() {
        return lines.stream().map(line -> Objects.requireNonNull(line.firstAsleep()))
                .min(Line.REQUESTS_BY_AGE).orElseThrow();
    }

    /** The sleeping request of the youngest member that has one of a kind. */
    @Nullable Request youngest(Predicate<Request> kind) {
        return lines.stream().map(line -> line.youngest(kind)).filter(request -> request != null)
                .max(Comparator.comparingLong(request -> request.task.birth)).orElse(null);
    }

    List<Request> requests() {
        return lines.stream().flatMap(line -> line.queue().stream()).toList();
    }
}
