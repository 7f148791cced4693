package io.lazyfree.tasks;

import io.lazyfree.internal.spilling.Spilling;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;

/**
 * Moves requests through the lines of one pool. Only the head of a line tries, so a free wakes one thread however many
 * wait. Every method but {@link #isAnyoneWaiting} needs the arbiter's lock.
 */
final class Lines {
    /** Nothing reports a free from C or by another process, so a head also tries at growing intervals. */
    private static final long SHORTEST_POLL = TimeUnit.MILLISECONDS.toNanos(10);
    private static final long LONGEST_POLL = TimeUnit.MILLISECONDS.toNanos(200);
    /** Keeps a thread that frees all the time from making a head spin. */
    private static final long AFTER_A_HINT = TimeUnit.MILLISECONDS.toNanos(1);
    /** The memory of work that was rolled back may be free again long before any attempt finishes. */
    private static final long LONGEST_REST = TimeUnit.SECONDS.toNanos(1);
    /** A head's try may be stuck in a spill handler, on a lock of a task behind it. The next one then takes over. */
    private static final long BEHIND_THE_HEAD = TimeUnit.SECONDS.toNanos(1);

    private final Lock lock;
    private final Spilling spilling;
    private final ToLongFunction<Account> used;
    private volatile int queued;
    private long clock;
    private Patience patience = Patience.USUAL;

    Lines(Lock lock, Spilling spilling, ToLongFunction<Account> used) {
        this.lock = lock;
        this.spilling = spilling;
        this.used = used;
    }

    void setPatience(Patience patience) {
        this.patience = patience;
    }

    boolean isAnyoneWaiting() {
        return queued > 0;
    }

    long now() {
        return clock;
    }

    /** Where a task that holds nothing must queue, so that a stream of such tasks cannot starve an older one. */
    @Nullable Account gateFor(Request request) {
        if (queued == 0 || request.mayOvertake) {
            return null;
        }
        for (Account at = request.account; at != null; at = at.parent) {
            if (at.line.hasOlderThan(request.task) && !request.task.holdsMemoryOf(at)) {
                return at;
            }
        }
        return null;
    }

    void enqueue(Request request, Account where) {
        if (request.isQueued() && request.awaited() == where) {
            return;
        }
        Account left = remove(request);
        if (where.isRoot() && where.line.head() == null) {
            spilling.reportFrees(true);
        }
        request.enqueue(where, ++clock, lock.newCondition());
        queued++;
        request.task.showState();
        if (left != null) {
            settle(List.of(left));
        }
    }

    void dequeue(Request request) {
        Account left = remove(request);
        if (left != null) {
            settle(request.task, left);
        }
    }

    private @Nullable Account remove(Request request) {
        if (!request.isQueued()) {
            return null;
        }
        Account where = request.awaited();
        boolean wasHead = where.line.head() == request;
        request.dequeue();
        queued--;
        if (wasHead) {
            callHead(where.line);
        }
        if (where.isRoot() && where.line.head() == null) {
            spilling.reportFrees(false);
        }
        return where;
    }

    private static void callHead(Line line) {
        Request head = line.head();
        if (head != null && head.isResting()) {
            head.ring();
        } else if (head != null) {
            head.wake();
        }
    }

    /** Tells the lines of an account and of those around it that there is more room, the pool's only if asked to. */
    void roomMade(Account account, boolean inPool) {
        clock++;
        for (Account at = account; at != null && (inPool || !at.isRoot()); at = at.parent) {
            at.line.changeAt(clock);
            callHead(at.line);
        }
    }

    void hint(Account account) {
        for (Account at = account; at != null; at = at.parent) {
            Request head = at.line.head();
            if (head != null && !head.isEntry()) {
                head.hint();
            }
        }
    }

    /** Waits in line until the request should look again. It returns false if its time is up instead. */
    boolean sleep(Request request) throws InterruptedException {
        Line line = request.awaited().line;
        long allowed = request.attempt.account.maxWaitNanos() - request.countWaiting();
        if (line.head() == request && request.refusal != null && request.isOutOfDate()) {
            // Room was made during its try. That can go on for as long as other tasks run.
            if (Thread.interrupted()) {
                throw new InterruptedException();
            }
            return allowed > 0 || line.running().stream().allMatch(task -> task == request.task);
        }
        long start = System.nanoTime();
        request.fallAsleep();
        try {
            settle(request.task, request.awaited());
            // Only one whom nobody has woken looks at the threads that seem to run, since that visits them all.
            if (request.wasPolled && line.firstAsleep() == request) {
                untie(line, true);
            }
            request.wasPolled = false;
            while (request.isAsleep() && !request.wasPolled) {
                long slept = System.nanoTime() - start;
                if (slept >= allowed) {
                    return false;
                }
                long left = (line.head() == request ? intervalFor(request) : BEHIND_THE_HEAD) - slept;
                if (left <= 0 && line.firstAsleep() == request) {
                    request.wasPolled = true;
                } else {
                    request.await(Math.min(allowed - slept, left > 0 ? left : BEHIND_THE_HEAD));
                }
            }
            return true;
        } finally {
            request.wake();
            request.countWaiting();
        }
    }

    private static long intervalFor(Request head) {
        if (head.isResting()) {
            return LONGEST_REST;
        }
        return head.isHinted() ? AFTER_A_HINT
                : Math.max(SHORTEST_POLL, Math.min(LONGEST_POLL, head.waitedNanos() / 4));
    }

    private void settle(Task task, Account awaited) {
        List<Account> affected = new ArrayList<>(task.accounts());
        if (!task.accounts().contains(awaited)) {
            affected.add(awaited);
        }
        settle(affected);
    }

    /** Breaks any deadlock that a change in these lines has completed. */
    void settle(Collection<Account> accounts) {
        accounts.forEach(account -> untie(account.line, false));
    }

    private void untie(Line line, boolean despiteRunning) {
        Knot knot = Knot.of(line, despiteRunning);
        if (knot != null) {
            new Deadlock(knot, patience, used).resolve();
        }
    }
}
