package io.lazyfree.tasks;

import io.lazyfree.ByteSize;
import io.lazyfree.internal.spilling.NoRoom;
import io.lazyfree.tasks.Request.Verdict;
import java.util.concurrent.CancellationException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Takes one request to its end, on the thread that made it. Tries and reports are made with no lock held. */
final class Waiter {
    private final Arbiter arbiter;
    private final Lock lock;
    private final Lines lines;
    private final Request request;

    /** A step's finding that the request has failed for good. */
    private record Defeat(NoRoom refusal, @Nullable String cause, String remark) {}

    Waiter(Arbiter arbiter, Lock lock, Lines lines, Request request) {
        this.arbiter = arbiter;
        this.lock = lock;
        this.lines = lines;
        this.request = request;
    }

    /** Returns when the attempt may begin. */
    void enter(Effort effort) {
        try {
            Defeat defeat = step(() -> {
                Defeat rested = rest(effort);
                return rested == null ? passGates() : rested;
            });
            if (defeat != null) {
                throw report(defeat);
            }
        } finally {
            leave();
        }
    }

    /** Tries until {@code once} no longer throws {@link NoRoom}. The caller may have had a refusal already. */
    <T> T obtain(@Nullable NoRoom earlier, Supplier<T> once) {
        try {
            Defeat defeat = step(() -> earlier == null ? begin() : refused(earlier));
            boolean collected = false;
            while (defeat == null) {
                collected = request.verdict == Verdict.GIVE_UP;
                if (collected) {
                    arbiter.collectLeaks();
                }
                try {
                    return once.get();
                } catch (NoRoom refusal) {
                    defeat = step(() -> refused(refusal));
                }
            }
            NoRoom last = request.refusal;
            if (!collected && last != null && last.neededBytes() > 0 && !last.isInjected() && arbiter.collectLeaks()) {
                try {
                    return once.get();
                } catch (NoRoom refusal) {
                    defeat = new Defeat(refusal, defeat.cause(), defeat.remark());
                }
            }
            throw report(defeat);
        } finally {
            leave();
        }
    }

    private @Nullable Defeat step(Supplier<@Nullable Defeat> action) {
        lock.lock();
        try {
            requireWanted();
            Defeat defeat = action.get();
            request.triedAt = lines.now();
            return defeat;
        } finally {
            lock.unlock();
        }
    }

    private RuntimeException report(Defeat defeat) {
        Account inTheWay = request.refusal == null ? request.attempt.account : null;
        return arbiter.fail(request.attempt,
                arbiter.explain(request.wanted, defeat.refusal(), inTheWay, defeat.cause(), defeat.remark()));
    }

    private void leave() {
        // Only this thread changes that.
        if (request.isQueued()) {
            lock.lock();
            try {
                lines.dequeue(request);
            } finally {
                lock.unlock();
            }
        }
    }

    private void requireWanted() {
        arbiter.requireOpen(request.attempt.account);
        if (request.attempt.hasEnded()) {
            throw Attempt.ended();
        }
        if (request.attempt.isVoid()) {
            throw new Rollback();
        }
    }

    private @Nullable Defeat rest(Effort effort) {
        Account where = effort.restsIn;
        effort.restsIn = null;
        if (where == null || effort.restsAt != where.line.finishedAttempts()) {
            return null;
        }
        lines.enqueue(request, where);
        request.restsAt = effort.restsAt;
        return sleep();
    }

    private @Nullable Defeat begin() {
        if (request.victim() != null) {
            if (request.attempt.account.takeInjected(account -> account.retries)) {
                throw rollBack(null);
            }
            if (request.attempt.account.takeInjected(account -> account.splits)) {
                return new Defeat(new NoRoom(request.bytes, true), null, "");
            }
        }
        return passGates();
    }

    private @Nullable Defeat passGates() {
        for (Account gate = lines.gateFor(request); gate != null; gate = lines.gateFor(request)) {
            lines.enqueue(request, gate);
            Defeat defeat = sleep();
            if (defeat != null) {
                return defeat;
            }
        }
        if (request.isEntry() && request.verdict == Verdict.ROLL_BACK) {
            throw rollBack(request.awaited());
        }
        request.attempt.admit();
        return null;
    }

    /** Returns null when it is time for another try. */
    private @Nullable Defeat refused(NoRoom refusal) {
        request.refusal = refusal;
        if (refusal.isInjected()) {
            if (request.victim() != null) {
                throw rollBack(null);
            }
            return new Defeat(refusal, null, "");
        }
        Account full = refusal instanceof OverBudget over ? over.account : arbiter.root();
        if (refusal.neededBytes() == 0 || request.bytes > full.limit() - request.task.held(full)) {
            return new Defeat(refusal, null, "");
        }
        request.attempt.admit();
        // A verdict holds only in the line that gave it.
        lines.enqueue(request, full);
        if (request.verdict == Verdict.ROLL_BACK && request.victim() != null) {
            throw rollBack(full);
        }
        if (request.verdict == Verdict.GIVE_UP) {
            return giveUp(refusal, full);
        }
        request.verdict = Verdict.WAIT;
        return sleep();
    }

    private Defeat giveUp(NoRoom refusal, Account full) {
        long own = request.task.held(full);
        Effort effort = request.effort();
        if (effort != null) {
            effort.crowdedOut = arbiter.used(full) > own;
        }
        int others = full.line.members().size() - (full.line.members().contains(request.task) ? 1 : 0);
        return new Defeat(refusal, null, "; this task holds " + ByteSize.format(own) + " in its scopes, and "
                + (others == 0 ? "no other is running" : "the " + others + " besides it cannot go on"));
    }

    private Rollback rollBack(@Nullable Account restsIn) {
        Attempt victim = request.victim();
        if (victim != null && victim.effort != null) {
            victim.rollBack();
            victim.effort.restsIn = restsIn;
            victim.effort.restsAt = restsIn == null ? -1 : restsIn.line.finishedAttempts();
        }
        request.task.requests().forEach(Request::wake);
        return new Rollback();
    }

    private @Nullable Defeat sleep() {
        boolean inTime;
        try {
            inTime = lines.sleep(request);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            CancellationException cancelled = new CancellationException("interrupted while waiting for GPU memory");
            cancelled.initCause(e);
            throw cancelled;
        }
        requireWanted();
        return inTime ? null : timedOut();
    }

    private Defeat timedOut() {
        for (Attempt at = request.attempt.repeatable(); at != null && at.effort != null; at = at.enclosing()) {
            at.effort.timedOut = true;
        }
        String remark = "; timed out after waiting "
                + TimeUnit.NANOSECONDS.toMillis(request.attempt.account.maxWaitNanos()) + " ms";
        NoRoom refusal = request.refusal;
        return refusal == null ? new Defeat(new NoRoom(request.bytes, false), "older tasks come first", remark)
                : new Defeat(refusal, null, remark);
    }
}
