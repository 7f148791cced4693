package io.lazyfree.tasks;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * A thread, for as long as it is in {@link Budget#run} or has a {@link Budget#scope} open. It keeps its age through
 * rollbacks and splits, which is why it cannot starve. The arbiter's lock guards it.
 */
final class Task {
    /** Two sights of a parked thread that are further apart say nothing of the time between. */
    private static final long SIGHT_LASTS = TimeUnit.SECONDS.toNanos(3);

    final Thread thread;
    final long birth;

    /** The open ones by their numbers, since scopes may close in any order. */
    private final NavigableMap<Long, Attempt> attempts = new TreeMap<>();
    private final Map<Account, Share> shares = new HashMap<>();
    /** Those that are in a line. There are several if other threads use the task's scopes. */
    private final List<Request> requests = new ArrayList<>();
    private int callsOfRun;
    private int borrowingAttempts;
    private boolean seenParked;
    private long parkedSince;
    private long blockedSince;
    private long lastSeen;

    /** The task's part in one account. */
    private static final class Share {
        int attempts;
        long bytes;
    }

    Task(Thread thread, long birth) {
        this.thread = thread;
        this.birth = birth;
    }

    void countRuns(int change) {
        callsOfRun += change;
    }

    /** Returns a number for it, higher than that of any other open attempt. */
    long add(Attempt attempt) {
        long number = attempts.isEmpty() ? 0 : attempts.lastKey() + 1;
        attempts.put(number, attempt);
        return number;
    }

    void remove(Attempt attempt) {
        attempts.remove(attempt.number, attempt);
    }

    boolean isOver() {
        return callsOfRun == 0 && attempts.isEmpty();
    }

    @Nullable Attempt newestAttempt() {
        return attempts.isEmpty() ? null : attempts.lastEntry().getValue();
    }

    /** Makes the task a member of an account's line, and of those around it. */
    void join(Account account) {
        for (Account at = account; at != null; at = at.parent) {
            shares.computeIfAbsent(at, key -> new Share()).attempts++;
            at.line.join(this);
        }
        showState();
    }

    void leave(Account account) {
        for (Account at = account; at != null; at = at.parent) {
            if (--shares.get(at).attempts == 0) {
                shares.remove(at);
                at.line.leave(this);
            }
        }
    }

    Set<Account> accounts() {
        return shares.keySet();
    }

    void addHeld(Account account, long bytes) {
        for (Account at = account; at != null; at = at.parent) {
            shares.get(at).bytes += bytes;
        }
        seenParked = false;
    }

    /** The bytes in the task's scopes that count against an account. */
    long held(Account account) {
        Share share = shares.get(account);
        return share == null ? 0 : share.bytes;
    }

    void countBorrowing(int change) {
        borrowingAttempts += change;
    }

    /** Whether the task is known to have memory that an account could use, in a scope or from elsewhere. */
    boolean holdsMemoryOf(Account account) {
        return borrowingAttempts > 0 || held(account) > 0;
    }

    List<Request> requests() {
        return requests;
    }

    /**
     * Tells the task's lines whether it is running. Call it whenever one of its requests changes state. One thread
     * that sleeps stands for the task, since the others may be waiting for that one.
     */
    void showState() {
        seenParked = false;
        boolean asleep = !requests.isEmpty() && requests.stream().allMatch(Request::isAsleep);
        for (Account account : shares.keySet()) {
            account.line.setRunning(this, !asleep);
        }
    }

    /** Looks at the thread, and returns for how long it has been seen waiting for something other than this pool. */
    long parkedFor(long now) {
        Thread.State state = thread.getState();
        boolean parked = requests.stream().noneMatch(Request::isAsleep) && state != Thread.State.RUNNABLE;
        if (!parked || !seenParked || now - lastSeen > SIGHT_LASTS) {
            parkedSince = now;
            blockedSince = now;
        } else if (state == Thread.State.TIMED_WAITING) {
            blockedSince = now;
        }
        seenParked = parked;
        lastSeen = now;
        return now - parkedSince;
    }

    /** The part of the last {@link #parkedFor} in which only another thread could have woken it. */
    long blockedFor() {
        return lastSeen - blockedSince;
    }
}
