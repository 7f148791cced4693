package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.spill.Entry.Copy;
import io.lazyfree.internal.spill.Entry.OnDevice;
import io.lazyfree.internal.spill.Entry.OnHost;
import io.lazyfree.internal.tasks.Account;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A store's entries, in the order of their last use, and which thread may move which. No copy runs under its lock.
 *
 * <p>A thread that has claimed an entry only copies: it runs no handler and waits for no memory. So anyone may wait
 * for a move to end.
 */
final class Catalog {
    /** A thread that looks for room runs spill handlers, which may be waiting for the thread that waits for it. */
    private static final long LONGEST_WAIT_FOR_A_RIVAL = TimeUnit.SECONDS.toNanos(1);
    private static final AtomicLong USES = new AtomicLong();

    private final Lock lock = new ReentrantLock();
    private final Condition changed = lock.newCondition();
    private final Set<Entry> all = new HashSet<>();
    /** Under each account that an entry counts against, and the root. The least recently used comes first. */
    private final Map<Account, Set<Entry>> idleOnDevice = new HashMap<>();
    /** The large ones among them, so that a search for one need not pass the others. */
    private final Set<Entry> largeIdleOnDevice = new LinkedHashSet<>();
    private final Set<Entry> idleOnHost = new LinkedHashSet<>();
    /** Those that are on the device, and have a copy on the host or on disk as well. */
    private final Set<Entry> alsoOnHost = new LinkedHashSet<>();
    private final Set<Entry> alsoOnDisk = new LinkedHashSet<>();
    private final Set<Entry> leavingDevice = new HashSet<>();
    private long departures;
    private volatile boolean closed;

    /**
     * A view of an entry.
     *
     * @param outdated the copy that the caller must free, if the view may be written to
     */
    record Access(View view, @Nullable Copy outdated) {}

    void requireOpen() {
        if (closed) {
            throw new IllegalStateException("the spill store is closed");
        }
    }

    private void requireOpen(Entry entry) {
        requireOpen();
        if (entry.closed) {
            throw Entry.closed();
        }
    }

    /** Returns false if the store has closed. */
    boolean add(Entry entry, OnDevice home) {
        return locked(() -> {
            if (!closed) {
                entry.home = home;
                all.add(entry);
                refile(entry);
            }
            return !closed;
        });
    }

    /** Notes that the last holder may have let go, and returns whether the entry can be spilled now. */
    boolean touch(Entry entry) {
        return locked(() -> isIdleOnDevice(refile(entry)));
    }

    /** Null if the entry is away. The caller must then find room, call {@link #claim}, and {@link #stopWanting}. */
    @Nullable Access accessOrWant(Entry entry, StreamRef stream, boolean readOnly, boolean mayWaitForRival) {
        return locked(() -> {
            awaitMove(entry);
            long left = mayWaitForRival ? LONGEST_WAIT_FOR_A_RIVAL : 0;
            while (left > 0 && entry.wanted > 0 && !entry.closed && entry.home == null) {
                try {
                    left = changed.awaitNanos(left);
                } catch (InterruptedException e) {
                    Thread.currentThread().interrupt();
                    left = 0;
                }
                awaitMove(entry);
            }
            Access access = access(entry, stream, readOnly);
            if (access == null) {
                entry.wanted++;
                refile(entry);
            }
            return access;
        });
    }

    void stopWanting(Entry entry) {
        locked(() -> {
            entry.wanted--;
            changed.signalAll();
            return refile(entry);
        });
    }

    /** Null if the entry is away, in which case the caller has now claimed it. */
    @Nullable Access claim(Entry entry, StreamRef stream, boolean readOnly) {
        return locked(() -> {
            awaitMove(entry);
            Access access = access(entry, stream, readOnly);
            if (access == null) {
                startMove(entry);
            }
            return access;
        });
    }

    /** The first result that a function has for an account's idle buffers on the device, from the oldest on. */
    <T> @Nullable T oldestOnDevice(Account account, Function<Entry, @Nullable T> choose) {
        return locked(() -> first(idleOnDevice.getOrDefault(account, Set.of()), choose));
    }

    /** Likewise for the large ones of all accounts. */
    <T> @Nullable T oldestLargeOnDevice(Function<Entry, @Nullable T> choose) {
        return locked(() -> first(largeIdleOnDevice, choose));
    }

    private static <T> @Nullable T first(Set<Entry> entries, Function<Entry, @Nullable T> choose) {
        return entries.stream().map(choose).filter(Objects::nonNull).findFirst().orElse(null);
    }

    int countIdleOnDevice(Account account) {
        return locked(() -> idleOnDevice.getOrDefault(account, Set.of()).size());
    }

    /** The bytes that spilling could free in an account. It stops counting once they are enough. */
    long idleBytes(Account account, long enough) {
        return locked(() -> {
            long bytes = 0;
            Iterator<Entry> idle = idleOnDevice.getOrDefault(account, Set.of()).iterator();
            while (bytes < enough && idle.hasNext()) {
                bytes += idle.next().spillableBytes;
            }
            return bytes;
        });
    }

    List<Entry> idleOnDevice(Account account) {
        return locked(() -> List.copyOf(idleOnDevice.getOrDefault(account, Set.of())));
    }

    /** Claims an entry to spill it, unless it is in use by now or a graph holds it. */
    boolean claimOnDevice(Entry entry) {
        return locked(() -> {
            if (closed || !isIdleOnDevice(entry)) {
                return false;
            }
            if (Objects.requireNonNull(entry.home).buffer().isHeld()) {
                // It goes last, so that the next search does not begin with it.
                refile(entry);
                return false;
            }
            leavingDevice.add(entry);
            startMove(entry);
            return true;
        });
    }

    @Nullable Entry claimOnHost() {
        return locked(() -> idleOnHost.isEmpty() || closed ? null : startMove(idleOnHost.iterator().next()));
    }

    /** Takes away a copy of a buffer that is on the device too, for the caller to free. */
    @Nullable Copy takeSpareCopyOnHost() {
        return locked(() -> alsoOnHost.isEmpty() ? null : takeCopy(alsoOnHost.iterator().next()));
    }

    /** Likewise, as many as add up to some bytes, or else none: a buffer with a copy can leave with no write. */
    List<Copy> takeSpareCopiesOnDisk(long bytes) {
        return locked(() -> {
            List<Entry> chosen = new ArrayList<>();
            long sum = 0;
            for (Entry entry : alsoOnDisk) {
                chosen.add(entry);
                sum += entry.size;
                if (sum >= bytes) {
                    return chosen.stream().map(this::takeCopy).toList();
                }
            }
            return List.of();
        });
    }

    private Copy takeCopy(Entry entry) {
        alsoOnHost.remove(entry);
        alsoOnDisk.remove(entry);
        Copy copy = Objects.requireNonNull(entry.copy);
        entry.copy = null;
        return copy;
    }

    /** Waits for a spill of another thread that makes room in an account, and returns whether there was one. */
    boolean awaitDeparture(Account account) {
        return locked(() -> {
            boolean expected = leavingDevice.stream().anyMatch(entry -> entry.account.isWithin(account));
            for (long seen = departures; expected && seen == departures;) {
                changed.awaitUninterruptibly();
            }
            return expected;
        });
    }

    /** Ends a claim, wherever the entry is by now. */
    void finishMove(Entry entry) {
        locked(() -> {
            entry.moving = false;
            departures += leavingDevice.remove(entry) ? 1 : 0;
            changed.signalAll();
            return refile(entry);
        });
    }

    /** Returns whether this call closed the entry, so that the caller must free what it has. */
    boolean remove(Entry entry) {
        return locked(() -> {
            awaitMove(entry);
            entry.closed = true;
            refile(entry);
            changed.signalAll();
            return all.remove(entry);
        });
    }

    /** Starts no more moves, and returns the entries that the caller must remove, or null the second time. */
    @Nullable List<Entry> close() {
        return locked(() -> {
            List<Entry> left = closed ? null : List.copyOf(all);
            closed = true;
            return left;
        });
    }

    private Entry startMove(Entry entry) {
        entry.moving = true;
        return refile(entry);
    }

    private void awaitMove(Entry entry) {
        while (entry.moving) {
            changed.awaitUninterruptibly();
        }
    }

    /** An idle block gets a new view only here, so it cannot be claimed and acquired at once. */
    private @Nullable Access access(Entry entry, StreamRef stream, boolean readOnly) {
        requireOpen(entry);
        OnDevice home = entry.home;
        if (home == null) {
            return null;
        }
        Access access = new Access(home.buffer().acquired(stream, readOnly), readOnly ? null : entry.copy);
        entry.copy = readOnly ? entry.copy : null;
        refile(entry);
        return access;
    }

    /** Puts an entry last among the idle ones of its tier, or takes it out if it is not idle. */
    private Entry refile(Entry entry) {
        entry.lastUse = USES.incrementAndGet();
        boolean idle = isIdleOnDevice(entry);
        long bytes = idle ? Account.occupied(Objects.requireNonNull(entry.home).buffer().blockSize()) : 0;
        entry.account.addSpillable(bytes - entry.spillableBytes);
        entry.spillableBytes = bytes;
        for (Account at : entry.account.withAncestors()) {
            Set<Entry> entries = idleOnDevice.computeIfAbsent(at, key -> new LinkedHashSet<>());
            entries.remove(entry);
            if (idle) {
                entries.add(entry);
            } else if (entries.isEmpty()) {
                idleOnDevice.remove(at);
            }
        }
        largeIdleOnDevice.remove(entry);
        if (bytes > Eviction.SMALL) {
            largeIdleOnDevice.add(entry);
        }
        idleOnHost.remove(entry);
        alsoOnHost.remove(entry);
        alsoOnDisk.remove(entry);
        if (entry.moving || entry.closed || entry.copy == null) {
            return entry;
        }
        if (entry.home != null) {
            (entry.copy instanceof OnHost ? alsoOnHost : alsoOnDisk).add(entry);
        } else if (entry.wanted == 0 && entry.copy instanceof OnHost) {
            idleOnHost.add(entry);
        }
        return entry;
    }

    private static boolean isIdleOnDevice(Entry entry) {
        OnDevice home = entry.home;
        return !entry.moving && !entry.closed && entry.size > 0 && home != null && home.buffer().blockViews() == 1;
    }

    private <T extends @Nullable Object> T locked(Supplier<T> action) {
        lock.lock();
        try {
            return action.get();
        } finally {
            lock.unlock();
        }
    }
}
