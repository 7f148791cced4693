package io.lazyfree.internal.tasks;

import io.lazyfree.ByteSize;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.observe.Warnings;
import io.lazyfree.internal.tasks.Policy.Decision;
import io.lazyfree.internal.tasks.Request.Verdict;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.BiPredicate;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** Shows one queue to the {@link Policy}, and carries out what that decides. The arbiter's lock is held. */
final class GivingWay {
    private static final int MOST_YIELDS = 3;
    /** How long work that was rolled back waits for another task to finish. */
    private static final long BACKOFF = TimeUnit.SECONDS.toNanos(1);
    /** After a stall, it only has to let a holder take a lock. */
    private static final long BRIEF_BACKOFF = TimeUnit.MILLISECONDS.toNanos(20);

    private final Account account;
    private final WaitQueue queue;
    private final Request<?> head;
    private final long room;
    private final long now;

    GivingWay(Account account, long now) {
        this.account = account;
        this.queue = account.queue;
        this.head = queue.head();
        this.room = queue.room();
        this.now = now;
    }

    /** Takes whether every holder waits, and returns whether anyone gave way. */
    boolean apply(boolean isDeadlock) {
        Stall stall = head.stall();
        Request<?> favoured = isDeadlock ? favoured() : head;
        Policy.Snapshot<Task> snapshot = new Policy.Snapshot<>(stall.since(), queue.brokenAt,
                stall.behindTaskAt(isBehindTask(), now), head.deadline != Long.MAX_VALUE,
                head.task.account.longestStall(), isDeadlock ? deadlock(favoured) : null);
        Decision<Task> decision = Policy.decide(snapshot, now, account.timeouts());
        switch (decision.step()) {
            case ROLL_BACK -> decision.victims().forEach(victim -> rollBackHolder(victim, favoured));
            case YIELD -> rollBackHolder(Objects.requireNonNull(yielder(favoured)), favoured);
            case SPLIT, FAIL -> splitOrFail(favoured);
            case FAIL_VICTIMS -> {
                queue.failsHoldersUntil = now + account.timeouts().pass();
                decision.victims().stream().flatMap(task -> task.blockers().stream().limit(1)).distinct().toList()
                        .forEach(this::splitOrFail);
            }
            case BREAK_STALL -> breakStall();
            case TIME_OUT -> Arbiter.giveUp(head, new Verdict(remark(head) + "; timed out after a stall of "
                    + TimeUnit.NANOSECONDS.toMillis(now - stall.since()) + " ms", true));
            default -> {
                return false;
            }
        }
        return true;
    }

    /** Tasks that began during the stall count only if the request would fit without other tasks' memory. */
    private boolean isBehindTask() {
        Holders holders = account.holders;
        return holders.running.stream().anyMatch(task -> task.number <= head.stall().lastTaskBefore())
                || holders.awaited().stream().anyMatch(other -> other != account) || head.awaitsCapture()
                || !holders.running.isEmpty()
                        && holders.mayHold(account, bytesOverLimit() - account.spillable(), head.blocked);
    }

    /**
     * By how much the oldest request would pass the limit. For the pool it counts live bytes, because a refusal counts
     * whole pages, which a few bytes may pin.
     */
    private long bytesOverLimit() {
        if (!account.isRoot()) {
            return head.bytes - room;
        }
        Figures stats = head.owner.pool().core().stats();
        return stats.get("liveBytes") - stats.get("hostBytes") + head.bytes - account.capacity();
    }

    /**
     * The request that holders give way for. That is the oldest, unless it cannot be split and needs more than all the
     * others have. It then waits for memory outside tasks, and the holders' deadlock is among themselves.
     */
    private Request<?> favoured() {
        if (head.splittable(account) != null) {
            return head;
        }
        long lacking = queue.neededBytes(head);
        long held = 0;
        for (NavigableSet<Task> holders : List.of(account.holders.repeatable, account.holders.unrepeatable)) {
            for (Policy.Holder<Task> rival : rivals(holders, head)) {
                if (rival.bytes() >= lacking - held) {
                    return head;
                }
                held += rival.bytes();
            }
        }
        List<Request<?>> others = queue.sleepingHolders()
                .filter(other -> other != head && other.bytes > 0 && other.refusal != null).toList();
        if (others.isEmpty()) {
            return head;
        }
        long all = held + Task.heldBy(head.blocked, account);
        return others.stream().filter(other -> queue.neededBytes(other) <= all - Task.heldBy(other.blocked, account))
                .min(WaitQueue.BY_AGE).orElse(head);
    }

    private Policy.Deadlock<Task> deadlock(Request<?> request) {
        // Nobody fails for a younger request until the oldest has stalled, nor while its time-out would free memory.
        boolean mayFail = request == head || head.stall().letsPass() && head.isNewcomerIn(account);
        return new Policy.Deadlock<>(queue.neededBytes(request), rivals(account.holders.repeatable, request),
                mayFail ? rivals(account.holders.unrepeatable, request) : List.of(), yielder(request) != null,
                request.splittable(account) != null,
                now < queue.failsHoldersUntil || !account.holders.anyWaitsAsynchronously(), isHopeless(request));
    }

    /** It is read only as far as is needed, so a decision costs no more than its victims. */
    private Iterable<Policy.Holder<Task>> rivals(NavigableSet<Task> holders, Request<?> request) {
        return () -> {
            Set<Long> counted = new HashSet<>();
            // A buffer that the request's own tasks have acquired too stays, whoever gives way.
            BiPredicate<Account, Long> counts = (owner, block) ->
                    request.blocked.stream().noneMatch(own -> own.hasAcquired(owner, block)) && counted.add(block);
            return holders.descendingSet().stream().filter(task -> !request.blocked.contains(task))
                    .map(task -> new Policy.Holder<>(task, task.mostHeldIn(account, counts))).iterator();
        };
    }

    /** The outer work counts too, since inner work begins afresh whenever that is repeated. */
    private @Nullable Task yielder(Request<?> request) {
        List<Task> work = request.blocked.stream().filter(task -> task.run != null).toList();
        return work.stream().anyMatch(task -> task.run.yields >= MOST_YIELDS) ? null
                : work.stream().filter(task -> task.holds(account)).findFirst().orElse(null);
    }

    /** Either a spill has failed, or the request's own tasks have all that is live, and the pool can take no more. */
    private boolean isHopeless(Request<?> request) {
        NoRoom refusal = Objects.requireNonNull(request.refusal);
        if (refusal.spillError() != null || !account.isRoot() || !request.isBlocking()) {
            return refusal.spillError() != null;
        }
        Figures stats = request.owner.pool().core().stats();
        long own = Task.heldBy(request.blocked, account);
        long reserved = stats.get("reservedBytes");
        return stats.get("liveBytes") <= own && reserved - own < request.bytes
                && BufferPool.inGranules(request.bytes) > account.capacity() - reserved;
    }

    private void rollBackHolder(Task holder, Request<?> favoured) {
        Task work = Objects.requireNonNull(holder.run != null ? holder : holder.outer);
        // Two victims may be the same work and its scope.
        if (!work.rolledBack) {
            Objects.requireNonNull(work.run).yields += work.age <= favoured.task.age ? 1 : 0;
            // The rollback of work further out may have ended the oldest request already.
            if (favoured != head && head.work() == work && head.awaited() != null) {
                work.run.pauseStall(head, now);
            }
            rollBack(work, holder.blockers().stream().findFirst().orElse(favoured), BACKOFF);
        }
    }

    private void rollBack(Task work, Request<?> waiting, long backoffNanos) {
        RunState run = Objects.requireNonNull(work.run);
        // A younger one only waits for its turn.
        if (work.age <= head.task.age && waiting.deadline == Long.MAX_VALUE) {
            long roomForWork = room + account.spillable() + Task.heldBy(head.blocked, account);
            run.countWaitInVain(now - waiting.waitingSince + backoffNanos, roomForWork, now);
        }
        run.backoff = new RunState.Backoff(account, queue.finished, backoffNanos, waiting.wanted, waiting.refusal);
        rollBack(work);
    }

    static void rollBack(Task work) {
        if (!work.rolledBack) {
            work.rolledBack = true;
            work.account.withAncestors().forEach(at -> at.counters.rollbacks++);
            List.copyOf(work.blockers()).forEach(request -> Arbiter.abort(request, new Rollback()));
        }
    }

    /** Both are the same report. Work that was asked to split and cannot goes back to waiting. */
    private void splitOrFail(Request<?> request) {
        Task work = request.splittable(account);
        if (work != null) {
            work.askedToSplit = true;
        }
        Arbiter.giveUp(request, new Verdict(remark(request), false));
    }

    private void breakStall() {
        queue.brokenAt = now;
        Map<Request<?>, Task> outermost = outermostHolders();
        for (Request<?> request : queue.requests()) {
            Task work = request.work();
            if (work == null || work.run == null || request.bytes == 0 || !request.isAsleep()) {
                continue;
            }
            work.run.pauseStall(request, now);
            if (request.splittable(account) == work && Policy.splitsAfterStall(request.bytes, room)) {
                splitOrFail(request);
            } else {
                Task victim = outermost.getOrDefault(request, work);
                rollBack(victim, request, victim == work ? BRIEF_BACKOFF : BACKOFF);
            }
        }
    }

    /**
     * Finds, for each request, the outermost work whose rollback would make room for an older request. Such a rollback
     * loses more than that of the inner work, and fails any job that a ForkJoinPool is running inside it. Call this
     * before any rollback changes the queues.
     */
    private Map<Request<?>, Task> outermostHolders() {
        Map<Account, Boolean> helps = new HashMap<>();
        Predicate<Account> isHelped = at -> helps.computeIfAbsent(at, in -> new GivingWay(in, now).rollbacksHelp());
        Map<Request<?>, Task> outermost = new HashMap<>();
        for (Request<?> request : queue.requests()) {
            request.blocked.stream().filter(task -> task.run != null && task.holdsUpOlder(isHelped))
                    .forEach(task -> outermost.put(request, task));
        }
        return outermost;
    }

    /**
     * Whether rolling back the waiting holders would make room for the oldest request. The memory of tasks that have
     * passed it counts as free, since passing stops once only they are in the way.
     */
    private boolean rollbacksHelp() {
        return Policy.takeYoungest(rivals(account.holders.repeatable, head),
                queue.neededBytes(head) - account.recent(), new ArrayList<>());
    }

    private String remark(Request<?> request) {
        long others = account.openTasks() - request.blocked.stream().filter(it -> it.account.isWithin(account)).count();
        return "; this task holds " + ByteSize.format(Task.heldBy(request.blocked, account)) + " in its scopes, and "
                + (others == 0 ? "no other is running" : "the " + others + " besides it "
                        + (account.holders.running.isEmpty() ? "cannot go on" : "made no room"));
    }

    /** What logs the stall, once the lock has been let go. */
    Runnable warning() {
        String pool = head.owner.pool().name();
        String holders = account.holders.describe(account);
        String text = pool + ": a request for " + ByteSize.format(head.wanted.bytes()) + " has come no nearer for "
                + TimeUnit.NANOSECONDS.toSeconds(now - head.stall().since()) + " s to room in "
                + (account.isRoot() ? "the pool" : "the budget " + account) + "; holders: "
                + (holders.isEmpty() ? "only memory outside tasks" : holders);
        return () -> Warnings.log(pool, Warnings.Kind.STALL, text, null);
    }
}
