package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.NoRoom;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The requests that wait for one limit. Only a few of them try when room is made, however many wait: the oldest, and
 * after it the smallest that may pass. The arbiter's lock guards what is not volatile.
 */
final class WaitQueue {
    static final Comparator<Request<?>> BY_AGE =
            Comparator.<Request<?>>comparingLong(request -> request.task.age).thenComparingLong(Request::number);
    private static final Comparator<Request<?>> BY_SIZE =
            Comparator.<Request<?>>comparingLong(request -> request.bytes).thenComparing(BY_AGE);

    /** The entries of work that was rolled back here. They are in no other set. */
    final Set<Request<?>> backingOff = new LinkedHashSet<>();
    /** The newcomers that are asleep, and whose tasks share a spillable buffer or hold memory of another account. */
    final Set<Request<?>> newcomersThatHold = new LinkedHashSet<>();
    /** How many tasks have ended here other than by giving way. */
    long finished;
    /** A deadlock soon after one that failed a holder needs no proof by a stall. This is when that time ends. */
    long failsHoldersUntil;
    /** When a stall was last broken, or went on after that. */
    long brokenAt;
    /** When a request here was last refused. */
    long refusedAt;
    /** Room may have been made too soon after that for another try. */
    volatile boolean isHinted;

    private final Account account;
    private final NavigableSet<Request<?>> byAge = new TreeSet<>(BY_AGE);
    /** Those that are asleep, by whether their tasks took memory here. A holder may pass: it frees by finishing. */
    private final NavigableSet<Request<?>> holders = new TreeSet<>(BY_SIZE);
    private final NavigableSet<Request<?>> newcomers = new TreeSet<>(BY_SIZE);
    /** Rises whenever another try may be worth while. */
    private long version;
    /** Whether memory or holders have changed since the oldest request last began to try. */
    private boolean isStale;
    private long progressAt;
    /** Kept here, since every request asks, and the set is three loads away. */
    private boolean isEmpty = true;

    WaitQueue(Account account) {
        this.account = account;
    }

    boolean isEmpty() {
        return isEmpty;
    }

    Request<?> head() {
        return byAge.first();
    }

    List<Request<?>> requests() {
        return List.copyOf(byAge);
    }

    boolean anyMaySplit() {
        return byAge.stream().anyMatch(request -> request.splittable(account) != null);
    }

    /** The requests that are asleep, and whose tasks took memory here. */
    Stream<Request<?>> sleepingHolders() {
        return holders.stream();
    }

    void add(Request<?> request) {
        byAge.add(request);
        isEmpty = false;
        if (request == head()) {
            account.watchSpillable();
        }
        // Room may have been made between its refusal and now.
        request.triedAt = -1;
    }

    void remove(Request<?> request) {
        byAge.remove(request);
        isEmpty = byAge.isEmpty();
        failsHoldersUntil = isEmpty ? 0 : failsHoldersUntil;
        noteAwake(request);
    }

    void noteAsleep(Request<?> request) {
        boolean isNewcomer = request.isNewcomerIn(account);
        (isNewcomer ? newcomers : holders).add(request);
        if (isNewcomer && request.holdsAnything()) {
            newcomersThatHold.add(request);
        }
    }

    void noteAwake(Request<?> request) {
        newcomers.remove(request);
        newcomersThatHold.remove(request);
        holders.remove(request);
    }

    void noteTry(Request<?> request) {
        request.triedAt = version;
        request.wasCrowdedOut = false;
        if (request == head()) {
            account.watchSpillable();
            isStale = false;
        }
    }

    void noteProgress(long now) {
        progressAt = now;
    }

    void markStale() {
        isStale = true;
    }

    boolean isStale() {
        return isStale;
    }

    /** Lets requests try again although nothing is known to fit. */
    void allowTries() {
        version++;
        isHinted = false;
    }

    /** Whether a request must wait here as a newcomer, so that many such cannot starve an older one. */
    boolean holdsBack(Request<?> request) {
        return !isEmpty() && BY_AGE.compare(head(), request) < 0 && !head().stall().letsPass()
                && request.isNewcomerIn(account);
    }

    /** The bytes that the oldest request could have now. */
    long room() {
        return roomFor(head());
    }

    /** For the pool, it is an estimate from the request's last refusal. */
    private long roomFor(Request<?> request) {
        NoRoom refusal = request.refusal;
        return !account.isRoot() ? account.room() : refusal == null ? 0 : request.bytes - refusal.neededBytes();
    }

    /** What must be freed for a request. The pool counts in pages, but a hole of that size will do too. */
    long neededBytes(Request<?> request) {
        return request.bytes - (account.isRoot() ? Math.max(0, roomFor(request)) : roomFor(request));
    }

    /** Brings the oldest request's stall up to date. The pool's room is known only just after a refusal. */
    void measureStall(boolean isRoomKnown, long now) {
        Stall stall = head().stall();
        stall.lead(progressAt);
        long progressScore = progressScore();
        boolean onlyPassersAreInTheWay = head().bytes - room() <= account.recent();
        if (isRoomKnown && !onlyPassersAreInTheWay && havePassersGone()) {
            stall.notePassersGone(progressScore);
        }
        if (isRoomKnown && stall.observe(progressScore, onlyPassersAreInTheWay, now)) {
            noteProgress(now);
        }
        if (stall.beginPassing(now, account.timeouts())) {
            account.beginRecent(Charge.lastNumber());
        }
        if (account.isRoot()) {
            stall.drainAtIntervals(havePassersGone(), isRoomKnown && !isStale, now, account.timeouts());
        }
    }

    /**
     * Rises as the oldest request comes nearer to fitting, and serves only for comparisons. It is the room plus what
     * could be spilled, so that a spill for another request does not raise it. In the pool, each holder takes one off:
     * many tasks may share a page, so the end of one is progress although it makes no room.
     */
    private long progressScore() {
        if (!account.isRoot()) {
            return room() + account.spillable();
        }
        // The pool's room dates from the last try, so a buffer that came back during it or since must not count again.
        return room() + account.leastSpillable() - account.holders.count();
    }

    /** The spillable buffers that they brought back stay when they have gone. */
    private boolean havePassersGone() {
        NavigableSet<Task> running = account.holders.running;
        return account.recent() <= 0 || account.recent() <= account.spillable()
                && (running.isEmpty() || running.last().age <= head().task.age);
    }

    /** The request to wake next, if any. */
    @Nullable Request<?> nextToTry() {
        Request<?> head = head();
        if (head.isAsleep() && mayFit(head)) {
            return head;
        }
        boolean letsPass = head.stall().letsPass();
        // One at a time, unless a try is stuck in a spill handler.
        if (!letsPass && !areAllAsleep()) {
            return null;
        }
        if (!holders.isEmpty() && mayFit(holders.first())) {
            return holders.first();
        }
        return letsPass && !newcomers.isEmpty() && mayFit(newcomers.first()) ? newcomers.first() : null;
    }

    boolean areAllAsleep() {
        return holders.size() + newcomers.size() == byAge.size();
    }

    /** Asked for a request that is awake itself. */
    boolean isAnotherAwake() {
        return holders.size() + newcomers.size() + 1 < byAge.size();
    }

    private boolean mayFit(Request<?> request) {
        return request.triedAt < version || request.wasCrowdedOut && areAllAsleep()
                || !account.isRoot() && request.bytes <= account.room();
    }
}
