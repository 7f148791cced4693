package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.Failure;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.jni.BlockRequest;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A task's wish for memory, or for leave to begin. Its tries and its report are made with no lock held, by one thread
 * at a time. The arbiter's lock guards the rest.
 */
abstract class Request<T extends @Nullable Object> {
    static final BlockRequest ENTRY = new BlockRequest(0, 0, 0);

    private static final AtomicLong LAST_NUMBER = new AtomicLong();
    private static final Set<Throwable> TIME_OUTS =
            Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

    /** What the thread of a request does next. */
    enum Next { TRY, SLEEP, GIVE_UP }

    /**
     * Why a request gets the report.
     *
     * @param remark what the report adds
     * @param isTimeOut whether it has waited too long, so that nothing is split
     */
    record Verdict(String remark, boolean isTimeOut) {
        static final Verdict NO_ROOM = new Verdict("", false);
    }

    final PoolTasks owner;
    final Task task;
    /** The tasks that cannot go on while it waits, the innermost first. */
    final List<Task> blocked;
    /** The innermost limit that applies to it. */
    final Account account;
    /** What it would occupy, which is 0 for an entry. */
    final long bytes;

    /** For an entry after a rollback, this and the refusal are those of the request that gave way. */
    BlockRequest wanted;
    /** Whether it would take nothing from those who wait, so that it need not queue. It must take no lock. */
    BooleanSupplier needsNoRoom = () -> false;
    /** Null until a try has failed. */
    @Nullable NoRoom refusal;
    @Nullable Verdict verdict;
    /** What to throw in place of a report. */
    @Nullable RuntimeException abortion;
    /** The version of its queue when its last try began. */
    long triedAt;
    /**
     * Its last try found the budget full, perhaps only with the charge for another request's try, and never reached the
     * pool. It tries again when no other try is under way.
     */
    boolean wasCrowdedOut;
    /** When its first wait began, or -1. */
    long waitingSince = -1;
    /** When its time is up, and when the timer must next look at it. */
    long deadline = Long.MAX_VALUE;
    long dueAt = Long.MAX_VALUE;
    /** A deadlock has let it pass in every queue. */
    boolean mayPass;
    /** Garbage is collected once for it, when it stalls or only that can help. */
    boolean hasAskedToCollect;
    volatile boolean shouldCollect;

    private final long number = LAST_NUMBER.incrementAndGet();
    private final long thread = Thread.currentThread().getId();
    private final Supplier<T> once;
    private @Nullable Stall stall;
    private volatile boolean asleep;
    private volatile boolean metCapture;
    private T result;

    /** Each call of the supplier is one try, which may throw {@link NoRoom}. */
    Request(PoolTasks owner, Task task, @Nullable Task stack, Account account, BlockRequest wanted, Supplier<T> once) {
        this.owner = owner;
        this.task = task;
        this.blocked = Task.blockedWith(task, stack);
        this.account = account;
        this.wanted = wanted;
        this.bytes = Account.occupied(wanted.bytes());
        this.once = once;
    }

    /** Whether a report is that of a wait which timed out, and so splits nothing. */
    static boolean isTimeOut(Throwable report) {
        return TIME_OUTS.contains(report);
    }

    /** Whether its tasks can free nothing while it waits. */
    abstract boolean isBlocking();

    /** Has some thread call {@link #advance} again. It must not block. */
    abstract void resume();

    /**
     * Goes on until it is served, and returns true, or is asleep, and returns false. Otherwise it throws.
     *
     * @param earlier the refusal of a try that the caller has just made
     */
    final boolean advance(@Nullable NoRoom earlier) {
        boolean served = false;
        Next next = Next.GIVE_UP;
        try {
            next = earlier == null ? Arbiter.beforeTry(this) : Arbiter.refused(this, earlier);
            if (next == Next.TRY) {
                try {
                    result = tryOnce();
                    served = true;
                } catch (NoRoom e) {
                    next = Arbiter.refused(this, e);
                }
            }
            if (next == Next.GIVE_UP) {
                result = giveUp();
            }
            return next != Next.SLEEP;
        } finally {
            if (next != Next.SLEEP) {
                Arbiter.leave(this, served);
            }
        }
    }

    private T tryOnce() {
        if (shouldCollect) {
            shouldCollect = false;
            owner.pool().collectLeaks();
        }
        boolean wasCaptured = isCaptured();
        try {
            return once.get();
        } finally {
            metCapture = wasCaptured || isCaptured();
        }
    }

    private boolean isCaptured() {
        return owner.pool().isCapturedBesides(isBlocking() ? thread : -1);
    }

    private T giveUp() {
        Verdict why = Objects.requireNonNull(verdict);
        NoRoom last = refusal;
        if (last != null && bytes > 0) {
            try {
                return owner.pool().lastResort(last, once);
            } catch (NoRoom again) {
                last = again;
            }
        }
        Failure failure = owner.explain(wanted, last, task.account, why.remark());
        if (why.isTimeOut()) {
            TIME_OUTS.add(failure.exception());
            failure.record();
        } else {
            HeldFailures.deliver(failure, blocked);
        }
        throw failure.exception();
    }

    final T result() {
        return result;
    }

    final long number() {
        return number;
    }

    /** Throws if nobody wants it any more. */
    final void requireWanted() {
        owner.requireOpen(task.account);
        if (task.hasEnded()) {
            throw Scope.closedScope();
        } else if (abortion != null) {
            throw abortion;
        } else if (task.rolledBack) {
            throw new Rollback();
        }
    }

    /** Whether it must wait behind older requests for an account. Passing them would let its tasks free nothing. */
    final boolean isNewcomerIn(Account in) {
        return !mayPass && (bytes == 0 ? !holdsAnything() : blocked.stream().noneMatch(each -> each.hasTakenFrom(in)));
    }

    final boolean holdsAnything() {
        return blocked.stream().anyMatch(Task::holdsAnything);
    }

    /** What its tasks would hold of an account once it is served. */
    final long totalIn(Account in) {
        return Task.heldBy(blocked, in) + Math.min(bytes, Long.MAX_VALUE / 2);
    }

    /** The innermost work that it holds up, which a rollback would repeat. */
    final @Nullable Task work() {
        return blocked.stream().filter(each -> each.run != null).findFirst().orElse(null);
    }

    /**
     * The work whose smaller parts might make room in an account. Work further out counts only if it holds memory
     * there, since it may be another job that this thread was running when it took on this one.
     */
    final @Nullable Task splittable(Account in) {
        Task innermost = work();
        return refusal != null && refusal.spillError() != null ? null : blocked.stream()
                .filter(each -> each.maySplit() && (each == innermost || each.holds(in))).findFirst().orElse(null);
    }

    /** Whether its last try met another thread's capture, which keeps some memory from moving until it ends. */
    final boolean awaitsCapture() {
        return metCapture;
    }

    /** The account that it waits for, if it waits. */
    final @Nullable Account awaited() {
        return stall == null ? null : stall.account;
    }

    final Stall stall() {
        return Objects.requireNonNull(stall);
    }

    /** Begins a wait, or with null ends it. */
    final void setStall(@Nullable Stall value) {
        stall = value;
        for (Task each : blocked) {
            if (value == null) {
                each.blockers().remove(this);
            } else {
                each.blockers().add(this);
            }
            each.noteChange();
        }
    }

    final boolean isAsleep() {
        return asleep;
    }

    final void setAsleep(boolean value) {
        asleep = value;
    }
}
