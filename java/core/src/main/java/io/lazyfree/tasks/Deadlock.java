package io.lazyfree.tasks;

import io.lazyfree.tasks.Request.Verdict;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;

/**
 * Decides who gives way in a knot, for the sake of its oldest task. It takes the mildest step that is left, and is
 * asked again when all are waiting once more. A request that is chosen tries a last time first.
 *
 * <p>The oldest task that waits anywhere is the oldest of every knot that it is in, and yields only a few times for
 * each part of its input. So it ends, and no task starves.
 */
final class Deadlock {
    private static final int MOST_YIELDS = 3;

    private final Knot knot;
    private final Patience patience;
    private final ToLongFunction<Account> used;
    private final Request first;
    private final Account account;

    Deadlock(Knot knot, Patience patience, ToLongFunction<Account> used) {
        this.knot = knot;
        this.patience = patience;
        this.used = used;
        this.first = knot.oldest();
        this.account = first.awaited();
    }

    void resolve() {
        long stalled = knot.stalledNanos();
        if (stalled < patience.beforeRollback().toNanos()) {
            return;
        }
        if (!first.isEntry()) {
            climb(stalled >= patience.forSleepers().toNanos()
                    || knot.blockedNanos() >= patience.beforeGivingUp().toNanos());
        } else if (first != account.line.head()) {
            order(first, Verdict.WAIT);
        } else if (stalled == Long.MAX_VALUE && !letTry(request -> true)) {
            // It has been rolled back, and the others have had their try.
            first.wake();
        }
    }

    private void climb(boolean certain) {
        if (!certain) {
            // A parked task may be waiting for one of them.
            letNewcomersIn();
        }
        if (rollBackYoungest() || letTry(this::holds)) {
            return;
        }
        // A task that cannot be repeated may be able to finish, and a parked one may want a lock that this one has.
        boolean hasRival = account.line.youngest(request -> isRival(request) && !request.isEntry()) != null;
        if ((hasRival || !certain) && yieldFirst() || !certain) {
            return;
        }
        Effort effort = first.effort();
        if (effort != null && !effort.lastChance) {
            order(first, Verdict.GIVE_UP);
        } else if (!letTry(request -> true) && !hopes()) {
            sacrifice(account.line.youngest(this::isRival));
        }
    }

    private boolean holds(Request request) {
        return request.task.holdsMemoryOf(account);
    }

    private boolean isRival(Request request) {
        return request.task != first.task && holds(request);
    }

    /** Those that seem to hold nothing go last, but do go: they may have taken blocks straight from the pool. */
    private boolean rollBackYoungest() {
        Predicate<Request> possible = request -> {
            Attempt victim = request.victim();
            return request.task != first.task && victim != null && victim.effort != null && !victim.effort.cornered;
        };
        Request victim = knot.youngest(possible.and(this::holds));
        return order(victim == null ? knot.youngest(possible) : victim, Verdict.ROLL_BACK);
    }

    /** A request behind the head may fit where the head does not. */
    private boolean letTry(Predicate<Request> eligible) {
        return order(knot.youngest(eligible.and(request -> !request.isEntry() && request.isOutOfDate())), Verdict.WAIT);
    }

    private boolean yieldFirst() {
        Effort effort = first.effort();
        if (effort == null || effort.cornered || effort.yields == MOST_YIELDS) {
            return false;
        }
        effort.yields++;
        return order(first, Verdict.ROLL_BACK);
    }

    /** Whether to wait a little for memory that no task of the line holds. A newcomer may be the one to free it. */
    private boolean hopes() {
        if (used.applyAsLong(account) <= account.line.members().stream().mapToLong(task -> task.held(account)).sum()) {
            return false;
        }
        if (first.hopefulSince < 0) {
            first.hopefulSince = first.waitedNanos();
        }
        boolean hopes = first.waitedNanos() - first.hopefulSince < patience.forOutsiders().toNanos();
        if (hopes) {
            letNewcomersIn();
        }
        return hopes;
    }

    private void letNewcomersIn() {
        for (Request request : knot.requests()) {
            if (request.refusal == null && request.restsAt < 0) {
                order(request, Verdict.WAIT);
            }
        }
    }

    /** No rollback frees a rival's memory. One that rests goes on, to be split or to fail if it is stuck again. */
    private void sacrifice(@Nullable Request rival) {
        if (rival == null) {
            order(first, Verdict.GIVE_UP);
        } else if (rival.isEntry() && rival.attempt.effort != null) {
            rival.attempt.effort.cornered = true;
            order(rival, Verdict.WAIT);
        } else {
            order(rival, Verdict.GIVE_UP);
        }
    }

    private static boolean order(@Nullable Request request, Verdict verdict) {
        if (request != null) {
            request.verdict = verdict;
            request.mayOvertake = true;
            request.wake();
        }
        return request != null;
    }
}
