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
    private record Failure(NoRoom refusal, @Nullable String cause, String remark) {}

    Waiter(Arbiter arbiter, Lock lock, Lines lines, Request request) {
        this.arbiter = arbiter;
        this.lock = lock;
        this.lines = lines;
        this.request = request;
    }

    /** Returns when the attempt may begin. */
    void enter(Effort effort) {
        try {
            step(() -> {
                Failure failure = rest(effort);
                return failure == null ? passGates() : failure;
            });
        } finally {
            leave();
        }
    }

    /** Tries until {@code once} no longer throws {@link NoRoom}. The caller may have had a refusal already. */
    <T> T obtain(@Nullable NoRoom earlier, Supplier<T> once) {
        try {
            step(() -> earlier == null ? begin() : refused(earlier));
            while (true) {
                if (request.verdict == Verdict.GIVE_UP) {
                    arbiter.collectLeaks();
                }
                try {
                    return once.get();
                } catch (NoRoom refusal) {
                    step(() -> refused(refusal));
                }
            }
        } finally {
            leave();
        }
    }

    private void step(Supplier<@Nullable Failure> action) {
        Failure failure;
        lock.lock();
        try {
            requireWanted();
            failure = action.get();
            request.triedAt = lines.now();
        } finally {
            lock.unlock();
        }
        if (failure != null) {
            throw arbiter.report(request.bytes, failure.refusal(), failure.cause(), failure.remark());
        }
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

    private @Nullable Failure rest(Effort effort) {
        Account where = effort.restsIn;
        effort.restsIn = null;
        if (where == null || effort.restsAt != where.line.finishedAttempts()) {
            return null;
        }
        lines.enqueue(request, where);
        request.restsAt = effort.restsAt;
        return sleep();
    }

    private @Nullable Failure begin() {
        if (request.victim() != null) {
            if (request.attempt.account.takeInjected(account -> account.retries)) {
                throw rollBack(null);
            }
            if (request.attempt.account.takeInjected(account -> account.splits)) {
                return new Failure(new NoRoom(request.bytes, true), null, "");
            }
        }
        return passGates();
    }

    private @Nullable Failure passGates() {
        for (Account gate = lines.gateFor(request); gate != null; gate = lines.gateFor(request)) {
            lines.enqueue(request, gate);
            Failure failure = sleep();
            if (failure != null) {
                return failure;
            }
        }
        if (request.isEntry() && request.verdict == Verdict.ROLL_BACK) {
            throw rollBack(request.awaited());
        }
        request.attempt.admit();
        return null;
    }

    /** Returns null when it is time for another try. */
    private @Nullable Failure refused(NoRoom refusal) {
        request.refusal = refusal;
        if (refusal.isInjected()) {
            if (request.victim() != null) {
                throw rollBack(null);
            }
            return new Failure(refusal, null, "");
        }
        Account full = refusal instanceof OverBudget over ? over.account : arbiter.root();
        if (refusal.neededBytes() == 0 || request.bytes > full.limit() - request.task.held(full)) {
            return new Failure(refusal, null, "");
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

    private Failure giveUp(NoRoom refusal, Account full) {
        long own = request.task.held(full);
        Effort effort = request.effort();
        if (effort != null) {
            effort.crowdedOut = arbiter.used(full) > own;
        }
        int others = full.line.members().size() - (full.line.members().contains(request.task) ? 1 : 0);
        return new Failure(refusal, null, "; this task holds " + ByteSize.format(own) + " in its scopes, and "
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

    private @Nullable Failure sleep() {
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

    private Failure timedOut() {
        for (Attempt at = request.attempt.repeatable(); at != null && at.effort != null; at = at.enclosing()) {
            at.effort.timedOut = true;
        }
        String remark = "; timed out after waiting "
                + TimeUnit.NANOSECONDS.toMillis(request.attempt.account.maxWaitNanos()) + " ms";
        NoRoom refusal = request.refusal;
        return refusal == null ? new Failure(new NoRoom(request.bytes, false), "older tasks come first", remark)
                : new Failure(refusal, null, remark);
    }
}
