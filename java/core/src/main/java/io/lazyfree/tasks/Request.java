package io.lazyfree.tasks;

import io.lazyfree.internal.spilling.NoRoom;
import io.lazyfree.internal.spilling.Wanted;
import java.util.Objects;
import java.util.concurrent.locks.Condition;
import org.jspecify.annotations.Nullable;

/** A task's wish for memory, or for leave to begin an attempt. The arbiter's lock guards it. */
final class Request {
    /** What a request does if its next try fails too. */
    enum Verdict { WAIT, ROLL_BACK, GIVE_UP }

    final Task task;
    final Attempt attempt;
    /** The innermost limit that applies to it. */
    final Account account;
    final Wanted wanted;
    /** Zero for an entry. */
    final long bytes;

    /** Null until a try has failed. */
    @Nullable NoRoom refusal;
    Verdict verdict = Verdict.WAIT;
    /** It need not queue behind older tasks. */
    boolean mayOvertake;
    /** When its last try began, on the clock of {@link Lines}. */
    long triedAt = -1;
    /** For the entry of work that was rolled back, the {@link Line#finishedAttempts} that it wants to see change. */
    long restsAt = -1;
    /** Its last sleep ended by the clock. */
    boolean wasPolled;
    /** How long it had waited when only memory outside any task was left to hope for. */
    long hopefulSince = -1;

    private @Nullable Account awaited;
    private long serial;
    private @Nullable Condition bell;
    private boolean asleep;
    private boolean hinted;
    private boolean hasWaited;
    private long countedAt;
    private long waitedNanos;

    Request(Attempt attempt, Account account, Wanted wanted) {
        this.task = attempt.task;
        this.attempt = attempt;
        this.account = account;
        this.wanted = wanted;
        this.bytes = wanted.bytes();
    }

    boolean isEntry() {
        return bytes == 0;
    }

    /** What a rollback would repeat. An attempt that has not begun has nothing to give back. */
    @Nullable Attempt victim() {
        return isEntry() ? attempt.enclosing() : attempt.repeatable();
    }

    /** That of the call of {@code run} which is waiting, if there is one. */
    @Nullable Effort effort() {
        Attempt repeatable = attempt.repeatable();
        return repeatable == null ? null : repeatable.effort;
    }

    boolean isQueued() {
        return awaited != null;
    }

    /** The account in whose line it stands. */
    Account awaited() {
        return Objects.requireNonNull(awaited);
    }

    long serial() {
        return serial;
    }

    /** Work that was rolled back would only take the memory again, so it lets another attempt finish first. */
    boolean isResting() {
        return restsAt == awaited().line.finishedAttempts();
    }

    /** Whether room has been made since it last tried. */
    boolean isOutOfDate() {
        return triedAt < awaited().line.changedAt();
    }

    void enqueue(Account where, long number, Condition condition) {
        awaited = where;
        serial = number;
        bell = condition;
        where.line.queue().add(this);
        for (Account at = account; at != null; at = at.parent) {
            at.line.subjects().add(this);
        }
        task.requests().add(this);
    }

    void dequeue() {
        awaited().line.queue().remove(this);
        for (Account at = account; at != null; at = at.parent) {
            at.line.subjects().remove(this);
        }
        task.requests().remove(this);
        task.showState();
        awaited = null;
        verdict = Verdict.WAIT;
        restsAt = -1;
    }

    /** Counts the time since the last call as waiting, and returns all that counts towards the time-out. */
    long countWaiting() {
        long now = System.nanoTime();
        long passed = hasWaited ? now - countedAt : 0;
        hasWaited = true;
        countedAt = now;
        waitedNanos += passed;
        Effort effort = effort();
        if (effort == null) {
            return waitedNanos;
        }
        effort.waitedNanos += passed;
        return effort.waitedNanos;
    }

    long waitedNanos() {
        return waitedNanos;
    }

    boolean isAsleep() {
        return asleep;
    }

    void fallAsleep() {
        asleep = true;
        task.showState();
    }

    void await(long nanos) throws InterruptedException {
        Objects.requireNonNull(bell).awaitNanos(nanos);
    }

    /** From now on its task counts as running, although its thread may not be yet. */
    void wake() {
        hinted = false;
        if (asleep) {
            asleep = false;
            task.showState();
            ring();
        }
    }

    /** Says that a try may be worth while. It still counts as waiting, so hints cannot hide a deadlock. */
    void hint() {
        if (!hinted) {
            hinted = true;
            ring();
        }
    }

    boolean isHinted() {
        return hinted;
    }

    /** Has its thread look at its place in the line again. */
    void ring() {
        Objects.requireNonNull(bell).signal();
    }
}
