package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.tasks.Entry.OnDevice;
import io.lazyfree.tasks.Entry.OnHost;
import io.lazyfree.tasks.Entry.Place;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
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

    private final Lock lock = new ReentrantLock();
    private final Condition changed = lock.newCondition();
    private final Set<Entry> all = new HashSet<>();
    /** Under each account that an entry counts against, and the root. The least recently used comes first. */
    private final Map<Account, Set<Entry>> idleOnDevice = new HashMap<>();
    private final Set<Entry> idleOnHost = new LinkedHashSet<>();
    private final Set<Entry> leavingDevice = new HashSet<>();
    private long departures;
    private boolean closed;

    void requireOpen() {
        locked(() -> {
            if (closed) {
                throw new IllegalStateException("the spill store is closed");
            }
            return null;
        });
    }

    private void requireOpen(Entry entry) {
        requireOpen();
        if (entry.place == null) {
            throw Entry.closed();
        }
    }

    /** Returns false if the store has closed. */
    boolean add(Entry entry, Place place) {
        return locked(() -> {
            if (!closed) {
                entry.place = place;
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

    /** A view if the entry is on the device. Otherwise the caller must find room and then call {@link #claim}. */
    @Nullable DeviceBuffer viewOrWant(Entry entry, GpuStream stream, boolean mayWaitForRival) {
        return locked(() -> {
            awaitMove(entry);
            long left = mayWaitForRival ? LONGEST_WAIT_FOR_A_RIVAL : 0;
            while (left > 0 && entry.wanted > 0 && entry.place != null && !(entry.place instanceof OnDevice)) {
                try {
                    left = changed.awaitNanos(left);
                } catch (InterruptedException e) {
                    Thread.currentThread().interrupt();
                    left = 0;
                }
                awaitMove(entry);
            }
            requireOpen(entry);
            DeviceBuffer view = view(entry, stream);
            if (view == null) {
                entry.wanted++;
                refile(entry);
            }
            return view;
        });
    }

    void stopWanting(Entry entry) {
        locked(() -> {
            entry.wanted--;
            changed.signalAll();
            return refile(entry);
        });
    }

    /** A view if another thread has brought the entry back meanwhile. Otherwise the caller is now moving it. */
    @Nullable DeviceBuffer claim(Entry entry, GpuStream stream) {
        return locked(() -> {
            awaitMove(entry);
            requireOpen(entry);
            DeviceBuffer view = view(entry, stream);
            if (view == null) {
                startMove(entry);
            }
            return view;
        });
    }

    /** Claims the least recently used of an account's idle buffers on the device that no graph holds. */
    @Nullable Entry claimOnDevice(Account account) {
        return locked(() -> {
            Set<Entry> idle = idleOnDevice.get(account);
            for (int left = idle == null || closed ? 0 : idle.size(); left > 0; left--) {
                Entry oldest = idle.iterator().next();
                if (!(oldest.place instanceof OnDevice home && Bridge.get().isHeld(home.buffer()))) {
                    leavingDevice.add(oldest);
                    return startMove(oldest);
                }
                // It goes last, so that the next search does not begin with it.
                refile(oldest);
            }
            return null;
        });
    }

    @Nullable Entry claimOnHost() {
        return locked(() -> idleOnHost.isEmpty() || closed ? null : startMove(idleOnHost.iterator().next()));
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

    /** Ends a move, with the entry in a new place or still in the old one. */
    void finishMove(Entry entry, Place place) {
        locked(() -> {
            entry.place = place;
            entry.moving = false;
            departures += leavingDevice.remove(entry) ? 1 : 0;
            changed.signalAll();
            return refile(entry);
        });
    }

    /** Returns the place that the caller must free, unless the entry was closed before. */
    @Nullable Place remove(Entry entry) {
        return locked(() -> {
            awaitMove(entry);
            Place place = entry.place;
            entry.place = null;
            all.remove(entry);
            refile(entry);
            changed.signalAll();
            return place;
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
    private @Nullable DeviceBuffer view(Entry entry, GpuStream stream) {
        if (!(entry.place instanceof OnDevice home)) {
            return null;
        }
        DeviceBuffer view = Bridge.get().view(home.buffer(), stream);
        refile(entry);
        return view;
    }

    /** Puts an entry last among the idle ones of its tier, or takes it out if it is not idle. */
    private Entry refile(Entry entry) {
        boolean idle = isIdleOnDevice(entry);
        for (Account at = entry.account; at != null; at = at.parent) {
            Set<Entry> entries = idleOnDevice.computeIfAbsent(at, key -> new LinkedHashSet<>());
            entries.remove(entry);
            if (idle) {
                entries.add(entry);
            } else if (entries.isEmpty()) {
                idleOnDevice.remove(at);
            }
        }
        idleOnHost.remove(entry);
        if (!entry.moving && entry.wanted == 0 && entry.place instanceof OnHost) {
            idleOnHost.add(entry);
        }
        return entry;
    }

    private static boolean isIdleOnDevice(Entry entry) {
        return !entry.moving && entry.size > 0 && entry.place instanceof OnDevice home
                && Bridge.get().views(home.buffer()) == 1;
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
