package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.tasks.Request.Next;
import io.lazyfree.internal.tasks.Request.Verdict;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * Moves the requests of all pools through their queues, under one lock, so that it sees a wait that crosses pools.
 * Nobody waits on the lock, and it is never held while memory is allocated, spilled or freed, or a user's code runs.
 */
final class Arbiter {
    static final Object LOCK = new Object();

    private static final long MILLISECOND = 1_000_000;
    private static final long TICK = 10 * MILLISECOND;
    /** Keeps a thread that frees all the time from making a request spin. */
    private static final long BETWEEN_TRIES = MILLISECOND / 2;
    /** Nothing reports a free by another process, or the end of a graph, so requests also try at growing intervals. */
    private static final long LONGEST_POLL = 200 * MILLISECOND;
    private static final long ORIGIN = System.nanoTime();

    /** The accounts whose queues have requests. */
    private static final Set<Account> ACTIVE = new LinkedHashSet<>();
    /** Those of them in which something has changed. */
    private static final Set<Account> UNSETTLED = new LinkedHashSet<>();
    private static final NavigableSet<Request<?>> TIMED = new TreeSet<>(
            Comparator.<Request<?>>comparingLong(request -> request.dueAt).thenComparingLong(Request::number));

    private static int waiting;

    private Arbiter() {}

    static long now() {
        return System.nanoTime() - ORIGIN;
    }

    static boolean isAnyoneWaiting() {
        return waiting > 0;
    }

    static Next beforeTry(Request<?> request) {
        synchronized (LOCK) {
            request.requireWanted();
            if (backOff(request)) {
                return Next.SLEEP;
            }
            if (request.verdict != null || request.waitingSince < 0 && Injection.failsNow(request)) {
                return Next.GIVE_UP;
            }
            Account gate = gateFor(request);
            if (gate != null) {
                return sleep(request, gate, false);
            }
            Account awaited = request.awaited();
            if (awaited != null) {
                awaited.queue.noteTry(request);
            }
            return Next.TRY;
        }
    }

    /** The queue in which a newcomer must wait for an older request. One that can never fit learns that at once. */
    static @Nullable Account gateFor(Request<?> request) {
        if (waiting == 0 || request.needsNoRoom.getAsBoolean()) {
            return null;
        }
        List<Account> limits = request.account.withAncestors();
        return limits.stream().anyMatch(at -> request.bytes > at.capacity()) ? null
                : limits.stream().filter(at -> at.queue.holdsBack(request)).findFirst().orElse(null);
    }

    static Next refused(Request<?> request, NoRoom refusal) {
        synchronized (LOCK) {
            request.requireWanted();
            if (refusal instanceof OverBudget over && staysInPoolsQueue(request, over)) {
                request.wasCrowdedOut = true;
                return sleep(request, request.account.root, false);
            }
            request.refusal = refusal;
            Account full = refusal instanceof OverBudget over ? over.account : request.account.root;
            Task work = request.work();
            if (refusal.isInjected() && work != null) {
                throw Injection.rollBack(work);
            }
            if (request.verdict == null && (!refusal.mayPass() || canNeverFit(request, full))) {
                giveUp(request, Verdict.NO_ROOM);
            }
            return request.verdict != null ? Next.GIVE_UP : sleep(request, full, true);
        }
    }

    /** The charge for another request's try may have filled the budget. To change queues would restart the stall. */
    private static boolean staysInPoolsQueue(Request<?> request, OverBudget over) {
        Account root = request.account.root;
        return request.awaited() == root && request.refusal != null && request.verdict == null && over.mayPass()
                && (request.bytes <= over.account.room() || root.queue.isAnotherAwake());
    }

    private static boolean canNeverFit(Request<?> request, Account in) {
        return request.bytes > in.capacity() - (request.isBlocking() ? Task.heldBy(request.blocked, in) : 0);
    }

    private static Next sleep(Request<?> request, Account where, boolean wasRefused) {
        if (request.blocked.stream().anyMatch(task -> task.rolledBack)) {
            throw new Rollback();
        }
        long now = now();
        if (request.awaited() != where) {
            dequeue(request);
            enqueue(request, where, now);
        }
        request.setAsleep(true);
        where.queue.noteAsleep(request);
        if (wasRefused) {
            where.queue.refusedAt = now;
            where.queue.measureStall(where.queue.head() == request, now);
        }
        touch(where);
        settle();
        if (request.isAsleep() && now >= request.deadline) {
            timeOut(request);
            settle();
        }
        return Next.SLEEP;
    }

    private static void enqueue(Request<?> request, Account where, long now) {
        Task work = request.work();
        RunState run = work == null || request.bytes == 0 ? null : work.run;
        Stall resumed = run == null ? null : run.resumeStall(request, where, now);
        if (resumed != null) {
            where.queue.brokenAt = now;
        }
        beginWait(request, resumed != null ? resumed : new Stall(where, now), Long.MAX_VALUE, now);
        if (ACTIVE.add(where) && where.isRoot()) {
            request.owner.pool().listeners().watchFrees(1);
        }
        where.queue.add(request);
    }

    /** Returns whether the entry of work that was rolled back must wait first. It may be given a verdict instead. */
    private static boolean backOff(Request<?> request) {
        RunState run = request.task.run;
        RunState.Backoff backoff = run == null ? null : run.backoff;
        if (backoff == null || request.bytes > 0) {
            return false;
        }
        run.backoff = null;
        boolean hasTimedOut = run.waitedInVain() >= backoff.account().timeouts().behindTask();
        if (!hasTimedOut && backoff.finished() != backoff.account().queue.finished) {
            return false;
        }
        request.wanted = backoff.wanted();
        request.refusal = backoff.refusal();
        if (hasTimedOut) {
            request.verdict = new Verdict("; timed out after rollbacks for which it waited "
                    + run.waitedInVain() / MILLISECOND + " ms", true);
            return false;
        }
        long now = now();
        beginWait(request, new Stall(backoff.account(), now), now + backoff.nanos(), now);
        backoff.account().queue.backingOff.add(request);
        request.setAsleep(true);
        settle();
        return true;
    }

    private static void beginWait(Request<?> request, Stall stall, long until, long now) {
        Background.startTimer();
        if (request.waitingSince < 0) {
            request.waitingSince = now;
            Task work = request.work();
            long maxWait = request.task.account.maxWaitNanos();
            long spent = work == null || work.run == null ? 0 : work.run.beginWait(now);
            request.deadline = maxWait > Long.MAX_VALUE - now ? Long.MAX_VALUE : now + maxWait - spent;
            request.task.account.withAncestors().forEach(at -> at.counters.beginWait(request, now));
        }
        waiting++;
        request.setStall(stall);
        request.dueAt = Math.min(request.deadline, until);
        if (request.dueAt != Long.MAX_VALUE) {
            TIMED.add(request);
        }
        // The queues in which its tasks hold memory may be stuck now.
        request.blocked.forEach(task -> Task.listChanged(task.account.root));
    }

    private static void dequeue(Request<?> request) {
        Account where = request.awaited();
        if (where == null) {
            return;
        }
        waiting--;
        TIMED.remove(request);
        request.setStall(null);
        if (!where.queue.backingOff.remove(request)) {
            where.queue.remove(request);
            touch(where);
            if (where.queue.isEmpty() && ACTIVE.remove(where) && where.isRoot()) {
                where.queue.allowTries();
                request.owner.pool().listeners().watchFrees(-1);
            }
        }
    }

    /** Ends a request, whatever became of it. */
    static void leave(Request<?> request, boolean served) {
        // Only the request's own steps change that.
        if (request.waitingSince < 0) {
            return;
        }
        synchronized (LOCK) {
            Account where = request.awaited();
            if (served && request.bytes > 0 && where != null && where.queue.head() == request) {
                where.queue.noteProgress(now());
            }
            endWait(request);
            settle();
        }
    }

    private static void endWait(Request<?> request) {
        dequeue(request);
        if (request.task.account.counters.waiting.contains(request)) {
            long now = now();
            request.task.account.withAncestors().forEach(at -> at.counters.endWait(request, now));
            Task work = request.work();
            if (work != null && work.run != null) {
                work.run.endWait(now);
            }
        }
    }

    private static void wake(Request<?> request) {
        Account where = request.awaited();
        if (where != null) {
            where.queue.noteAwake(request);
        }
        if (request.isAsleep()) {
            request.setAsleep(false);
            request.resume();
        }
    }

    static void cancel(Request<?> request, RuntimeException reason) {
        synchronized (LOCK) {
            abort(request, reason);
            settle();
        }
    }

    /** Has a request throw. From now on its tasks count as running, although their threads may not be yet. */
    static void abort(Request<?> request, RuntimeException reason) {
        request.abortion = request.abortion == null ? reason : request.abortion;
        endWait(request);
        wake(request);
    }

    /** Likewise, for the report. */
    static void giveUp(Request<?> request, Verdict verdict) {
        request.verdict = verdict;
        endWait(request);
        wake(request);
    }

    private static void timeOut(Request<?> request) {
        long millis = request.task.account.maxWaitNanos() / MILLISECOND;
        giveUp(request, new Verdict("; timed out after waiting " + millis + " ms", true));
    }

    /** Ends the waits under an account that has closed. */
    static void closed(Account account) {
        // Each finds the reason when it looks whether it is still wanted.
        List.copyOf(account.counters.waiting).forEach(request -> abort(request, Scope.closedScope()));
        settle();
    }

    static void limitChanged(Account account, boolean lowered) {
        if (lowered) {
            account.counters.waiting.stream().filter(request -> request.account.isWithin(account))
                    .filter(request -> canNeverFit(request, account)).toList().forEach(request -> {
                        request.refusal = OverBudget.of(account, request.bytes);
                        giveUp(request, Verdict.NO_ROOM);
                    });
        }
        roomMade(account);
    }

    static void refund(Charge charge) {
        synchronized (LOCK) {
            charge.refund();
            if (waiting > 0) {
                charge.account.withAncestors().forEach(at -> at.queue.markStale());
                roomMade(charge.account);
            }
        }
    }

    /** Follows a change in the bytes of an account. Its queue and those around it see for themselves what fits. */
    static void roomMade(Account account) {
        if (waiting > 0) {
            account.withAncestors().forEach(Arbiter::touch);
            settle();
        }
    }

    /** Tells those who wait for an account, or one around it, that a try may find room or something to spill. */
    static void hint(Account account) {
        for (Account at : account.withAncestors()) {
            if (at.queue.isEmpty() || at.queue.isHinted) {
                continue;
            }
            if (at.queue.areAllAsleep() && now() - at.queue.refusedAt >= BETWEEN_TRIES) {
                allowTries(at);
            } else {
                at.queue.isHinted = true;
                Background.hurry();
            }
        }
        settle();
    }

    private static void allowTries(Account account) {
        account.queue.allowTries();
        touch(account);
    }

    static void holdersChanged(Account account, boolean isNews) {
        if (isNews) {
            account.queue.markStale();
        }
        touch(account);
    }

    static void ended(Task task) {
        task.end();
        if (waiting > 0) {
            List.copyOf(task.blockers()).stream().filter(request -> request.task == task)
                    .forEach(request -> abort(request, Scope.closedScope()));
        }
        boolean gaveWay = task.rolledBack || task.askedToSplit || task.isInRolledBackWork();
        if (!gaveWay && (task.run == null || !task.run.isSplitting)) {
            for (Account at : task.account.withAncestors()) {
                at.queue.finished++;
                if (!at.queue.backingOff.isEmpty()) {
                    List.copyOf(at.queue.backingOff).forEach(Arbiter::endBackoff);
                }
            }
        }
        settle();
    }

    private static void endBackoff(Request<?> request) {
        dequeue(request);
        wake(request);
    }

    private static void touch(Account account) {
        if (!account.queue.isEmpty()) {
            UNSETTLED.add(account);
        }
    }

    /** Wakes whoever should try, and breaks any deadlock, in the queues that have changed. */
    static void settle() {
        while (!UNSETTLED.isEmpty()) {
            Account account = UNSETTLED.iterator().next();
            UNSETTLED.remove(account);
            if (account.queue.isEmpty()) {
                continue;
            }
            long now = now();
            account.queue.measureStall(!account.isRoot(), now);
            Request<?> next = account.queue.nextToTry();
            if (next != null) {
                wake(next);
            } else {
                breakDeadlock(WaitCycle.of(account), now);
            }
        }
    }

    private static void breakDeadlock(List<Account> cycle, long now) {
        List<Account> stale = cycle.stream().filter(account -> account.queue.isStale()).toList();
        // Nobody gives way for a request that has not tried since the last change.
        stale.forEach(Arbiter::allowTries);
        if (!stale.isEmpty() || letHoldersPass(cycle)
                || cycle.stream().anyMatch(account -> new GivingWay(account, now).apply(true))) {
            return;
        }
        cycle.forEach(Arbiter::askToCollect);
    }

    /** Has the oldest request's next try free what only the garbage collector can, once. */
    private static void askToCollect(Account account) {
        Request<?> head = account.queue.head();
        if (!head.hasAskedToCollect) {
            head.hasAskedToCollect = true;
            head.shouldCollect = true;
            allowTries(account);
        }
    }

    /** Nor does anyone give way while a newcomer could finish, and free what it shares or holds elsewhere. */
    private static boolean letHoldersPass(List<Account> cycle) {
        List<Request<?>> passers = cycle.stream().flatMap(at -> at.queue.newcomersThatHold.stream()).toList();
        for (Request<?> request : passers) {
            request.mayPass = true;
            wake(request);
        }
        return !passers.isEmpty();
    }

    /** Does what is due by the clock, and returns how long the timer may pause. It leaves warnings to the caller. */
    static long tick(long now, List<Runnable> warnings) {
        while (!TIMED.isEmpty() && TIMED.first().dueAt <= now) {
            Request<?> due = TIMED.first();
            if (due.deadline <= now) {
                timeOut(due);
            } else {
                endBackoff(due);
            }
        }
        long pause = TICK;
        for (Account account : List.copyOf(ACTIVE)) {
            if (!account.queue.isEmpty()) {
                pause = Math.min(pause, poll(account, now));
            }
            if (!account.queue.isEmpty()) {
                watchStall(account, now, warnings);
            }
            settle();
        }
        settle();
        return pause;
    }

    /** Returns how soon to poll again. */
    private static long poll(Account account, long now) {
        WaitQueue queue = account.queue;
        Request<?> head = queue.head();
        boolean isLent = account.isRoot() && head.owner.pool().isLent();
        queue.isHinted |= isLent && head.owner.hasSeenNewFrees();
        long interval = queue.isHinted ? BETWEEN_TRIES
                : Math.max(TICK, Math.min(LONGEST_POLL, (now - head.waitingSince) / 4));
        if (now - queue.refusedAt >= interval) {
            allowTries(account);
        }
        return isLent || queue.isHinted ? BETWEEN_TRIES : TICK;
    }

    private static void watchStall(Account account, long now, List<Runnable> warnings) {
        Request<?> head = account.queue.head();
        Task.listChanged(account.root);
        account.queue.measureStall(!account.isRoot(), now);
        if (head.stall().letsPass()) {
            askToCollect(account);
            touch(account);
        }
        if (head.bytes > 0 && head.refusal != null) {
            GivingWay step = new GivingWay(account, now);
            if (head.stall().takeWarning(now, account.timeouts())) {
                warnings.add(step.warning());
            }
            step.apply(false);
        }
    }
}
