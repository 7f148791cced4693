package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.tasks.Account;
import java.io.UncheckedIOException;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Spills for one request, from all of a pool's stores, the least recently used first. Any victim makes room in a
 * budget. In the pool a victim that is smaller than the request may not, so then {@link VictimPlan} chooses.
 */
final class Eviction {
    /** Blocks up to this size live apart, and give a larger one room only by emptying a page. */
    private static final long SMALL = 1 << 20;
    /** Holes that small blocks leave are soon used, so a small request may make a few that are of no use to it. */
    private static final int SMALL_WASTE = 4;

    private final BufferPool pool;
    private final Account account;
    private final long bytes;
    /** Those that were in use, or that a graph holds. */
    private final Set<Entry> skipped = new HashSet<>();
    /** The stores that could not write a file. They may still have victims that need none. */
    private final Set<Store> full = new HashSet<>();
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

    Eviction(BufferPool pool, Account account, long bytes) {
        this.pool = pool;
        this.account = account;
        this.bytes = bytes;
    }

    /** Returns whether there may be more room now. If only a failed write is in the way, it throws that. */
    boolean spill(List<Store> stores, long bytesNeeded) {
        long before = spilled;
        // The pool counts in pages, but a hole of the request's size will do too.
        long goal = before + Math.min(bytesNeeded, bytes);
        skipped.clear();
        evictOldest(stores, goal, entry -> true, this::helps);
        if (spilled == before && account.isRoot() && oldest(stores, entry -> true) != null) {
            spillByPlan(stores, bytesNeeded, goal);
        }
        if (spilled > before || stores.stream().anyMatch(store -> store.catalog.awaitDeparture(account))) {
            return true;
        }
        if (error != null) {
            throw new NoRoom(bytesNeeded, false).after(error);
        }
        return false;
    }

    /** Whether a victim is worth spilling with no look at its neighbours. */
    private boolean helps(Victim victim) {
        return !account.isRoot() || victim.size() >= bytes
                || (bytes <= SMALL ? spilled < SMALL_WASTE * bytes : victim.size() > SMALL && spilled < bytes);
    }

    private void spillByPlan(List<Store> stores, long bytesNeeded, long goal) {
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
        if (spilled == before) {
            // No page can be emptied, but holes among blocks of the request's own kind may still merge.
            boolean anyWillDo = pages.length == 0 || bytes <= SMALL;
            evictOldest(stores, goal, entry -> anyWillDo || entry.size > SMALL, victim -> true);
        }
    }

    private void evictOldest(List<Store> stores, long goal, Predicate<Entry> kind, Predicate<Victim> goOn) {
        while (spilled < goal) {
            Victim victim = oldest(stores, kind);
            if (victim == null || !goOn.test(victim)) {
                return;
            }
            evict(victim);
        }
    }

    private @Nullable Victim oldest(List<Store> stores, Predicate<Entry> kind) {
        return stores.stream().map(store -> store.catalog.oldestOnDevice(account,
                        entry -> isEligible(store, entry) && kind.test(entry) ? Victim.of(store, entry) : null))
                .filter(Objects::nonNull).min(Comparator.comparingLong(Victim::lastUse)).orElse(null);
    }

    private boolean isEligible(Store store, Entry entry) {
        return !skipped.contains(entry) && (!full.contains(store) || store.needsNoFile(entry));
    }

    private void evict(Victim victim) {
        long freed = 0;
        try {
            freed = isEligible(victim.store(), victim.entry()) ? victim.store().evict(victim.entry()) : 0;
        } catch (UncheckedIOException e) {
            error = e;
            full.add(victim.store());
        }
        spilled += freed;
        if (freed == 0) {
            skipped.add(victim.entry());
        }
    }
}
