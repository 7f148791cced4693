package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.tasks.Account;
import io.lazyfree.internal.tasks.PoolTasks;
import java.io.UncheckedIOException;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Spills for one request, from all of a pool's stores, the least recently used first. Any victim makes room in a
 * budget. In the pool a victim that is smaller than the request may not, so then {@link VictimPlan} chooses.
 *
 * <p>A plan looks at every idle buffer. So while large victims will do, the more buffers there are, the rarer are the
 * plans. They do not stop, or cold small buffers would keep their room from large ones that are in use.
 */
final class Eviction {
    /** Blocks up to this size live apart, and give a larger one room only by emptying a page. */
    static final long SMALL = 1 << 20;
    /** Holes that small blocks leave are soon used, so a small request may make a few that are of no use to it. */
    private static final int SMALL_WASTE = 4;
    /** How many buffers plans may look at, on average, for each spill that a large victim could serve. */
    private static final int PLANNED_PER_SPILL = 64;

    private final BufferPool pool;
    private final Account account;
    private final long bytes;
    /** All the requests of a pool share it. */
    private final AtomicLong spillsSincePlan;
    /** Those that were in use, or that a graph holds. */
    private final Set<Entry> skipped = new HashSet<>();
    /** The least that each store has failed to write. It may still have victims that are smaller, or need no file. */
    private final Map<Store, Long> tooLarge = new HashMap<>();
    private @Nullable UncheckedIOException error;
    private long spilled;

    private record Victim(Store store, Entry entry, long lastUse, View block) {
        static @Nullable Victim of(Store store, @Nullable Entry entry) {
            Entry.OnDevice home = entry == null ? null : entry.home;
            return home == null ? null : new Victim(store, entry, entry.lastUse, home.buffer());
        }

        long size() {
            return Account.occupied(block.blockSize());
        }
    }

    Eviction(BufferPool pool, Account account, long bytes, AtomicLong spillsSincePlan) {
        this.pool = pool;
        this.account = account;
        this.bytes = bytes;
        this.spillsSincePlan = spillsSincePlan;
    }

    /** Returns whether there may be more room now. If only a failed write is in the way, it throws that. */
    boolean spill(List<Store> stores, long bytesNeeded) {
        long before = spilled;
        if (!isInVain(stores, bytesNeeded)) {
            makeRoom(stores, bytesNeeded);
        }
        if (spilled > before || stores.stream().anyMatch(store -> store.catalog.awaitDeparture(account))) {
            return true;
        }
        if (error != null) {
            throw new NoRoom(bytesNeeded, false).after(error);
        }
        return false;
    }

    /** Whether the request would lack room with every idle buffer spilled, whatever the tasks did. */
    private boolean isInVain(List<Store> stores, long bytesNeeded) {
        long idle = stores.stream().mapToLong(store -> store.catalog.idleBytes(account, bytesNeeded)).sum();
        if (idle == 0) {
            return true;
        }
        // Another handler may free the rest, and some do so only once the need is small enough.
        if (idle >= bytesNeeded || pool.handlers().list().size() > 1) {
            return false;
        }
        long lacking = (account.isRoot() ? bytesOverCapacity() : bytesNeeded) - idle;
        return !PoolTasks.of(pool).mayMakeUp(account, lacking);
    }

    /** The pool asks for whole pages, which a few bytes may empty, so only its live bytes tell what is certain. */
    private long bytesOverCapacity() {
        Figures stats = pool.core().stats();
        return stats.get("liveBytes") - stats.get("hostBytes") + bytes - pool.core().capacity();
    }

    private void makeRoom(List<Store> stores, long bytesNeeded) {
        long before = spilled;
        // The pool counts in pages, but a hole of the request's size will do too.
        long goal = before + Math.min(bytesNeeded, bytes);
        skipped.clear();
        evictOldest(stores, goal, this::oldestIn, this::helps);
        if (spilled == before && account.isRoot() && oldest(stores, this::oldestIn) != null) {
            if (bytes > SMALL && !isPlanDue(stores)) {
                evictOldest(stores, goal, store -> oldestLargeIn(store, this::helps), victim -> true);
            }
            if (spilled == before) {
                spillByPlan(stores, bytesNeeded, goal);
            }
        }
    }

    /** Whether a victim is worth spilling with no look at its neighbours. */
    private boolean helps(Victim victim) {
        return !account.isRoot() || VictimPlan.isEnough(victim.size(), bytes)
                || (bytes <= SMALL ? spilled < SMALL_WASTE * bytes : victim.size() > SMALL && spilled < bytes);
    }

    private boolean isPlanDue(List<Store> stores) {
        long idle = stores.stream().mapToLong(store -> store.catalog.countIdleOnDevice(account)).sum();
        return spillsSincePlan.incrementAndGet() * PLANNED_PER_SPILL >= idle;
    }

    private void spillByPlan(List<Store> stores, long bytesNeeded, long goal) {
        spillsSincePlan.set(0);
        long before = spilled;
        long[] pages = pool.core().pages();
        List<Victim> plan;
        do {
            List<VictimPlan.Candidate<Victim>> candidates = stores.stream()
                    .flatMap(store -> store.catalog.idleOnDevice(account).stream()
                            .filter(entry -> isEligible(store, entry)).map(entry -> Victim.of(store, entry)))
                    .filter(Objects::nonNull).sorted(Comparator.comparingLong(Victim::lastUse))
                    .map(victim -> new VictimPlan.Candidate<>(victim, victim.block().blockAddress(), victim.size()))
                    .toList();
            plan = new VictimPlan<Victim>(pages, pool.core().occupied()).choose(candidates, bytes, bytesNeeded);
            plan.forEach(this::evict);
        } while (spilled == before && !plan.isEmpty());
        if (spilled == before && pages.length == 0) {
            // The driver places the blocks, so any victim may help.
            evictOldest(stores, goal, this::oldestIn, victim -> true);
        } else if (spilled == before && bytes > SMALL) {
            // No page can be emptied, but holes among large blocks may still merge.
            evictOldest(stores, goal, store -> oldestLargeIn(store, victim -> true), victim -> true);
        }
    }

    private void evictOldest(List<Store> stores, long goal, Function<Store, @Nullable Victim> search,
            Predicate<Victim> goOn) {
        while (spilled < goal) {
            Victim victim = oldest(stores, search);
            if (victim == null || !goOn.test(victim)) {
                return;
            }
            evict(victim);
        }
    }

    private static @Nullable Victim oldest(List<Store> stores, Function<Store, @Nullable Victim> search) {
        return stores.stream().map(search).filter(Objects::nonNull).min(Comparator.comparingLong(Victim::lastUse))
                .orElse(null);
    }

    private @Nullable Victim oldestIn(Store store) {
        return store.catalog.oldestOnDevice(account,
                entry -> isEligible(store, entry) ? Victim.of(store, entry) : null);
    }

    private @Nullable Victim oldestLargeIn(Store store, Predicate<Victim> kind) {
        return store.catalog.oldestLargeOnDevice(entry -> {
            Victim victim = isEligible(store, entry) ? Victim.of(store, entry) : null;
            return victim != null && kind.test(victim) ? victim : null;
        });
    }

    private boolean isEligible(Store store, Entry entry) {
        return !skipped.contains(entry)
                && (entry.size < tooLarge.getOrDefault(store, Long.MAX_VALUE) || store.needsNoFile(entry));
    }

    private void evict(Victim victim) {
        long freed = 0;
        try {
            freed = isEligible(victim.store(), victim.entry()) ? victim.store().evict(victim.entry()) : 0;
        } catch (UncheckedIOException e) {
            error = e;
            tooLarge.merge(victim.store(), victim.entry().size, Math::min);
        }
        spilled += freed;
        if (freed == 0) {
            skipped.add(victim.entry());
        }
    }
}
