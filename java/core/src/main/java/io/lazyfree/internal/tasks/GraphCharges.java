package io.lazyfree.internal.tasks;

import io.lazyfree.internal.jni.BlockRequest;
import io.lazyfree.internal.jni.NativePool;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;

/** The freed blocks of one pool that graphs still hold. Each counts against its budget until its graphs are gone. */
final class GraphCharges {
    private record Held(Charge charge, long start, long watch) {
        long end() {
            return start + charge.bytes;
        }
    }

    private final NativePool pool;
    /** Guarded by the arbiter's lock, as is the rest. */
    private final NavigableMap<Long, Held> byAddress = new TreeMap<>();
    private final NavigableMap<Long, Map<Charge, Held>> byWatch = new TreeMap<>();
    private volatile boolean isEmpty = true;

    GraphCharges(NativePool pool) {
        this.pool = pool;
    }

    void add(Charge charge, long address, long watch) {
        boolean isNewGraph;
        synchronized (Arbiter.LOCK) {
            isNewGraph = !byWatch.containsKey(watch);
            put(new Held(charge, address, watch));
        }
        if (isNewGraph) {
            refundReleased();
        }
    }

    private void put(Held held) {
        byAddress.put(held.start(), held);
        byWatch.computeIfAbsent(held.watch(), watch -> new HashMap<>()).put(held.charge(), held);
        isEmpty = false;
    }

    private void remove(Held held) {
        byAddress.computeIfPresent(held.start(), (start, present) -> present == held ? null : present);
        byWatch.get(held.watch()).remove(held.charge());
        byWatch.remove(held.watch(), Map.of());
        isEmpty = byWatch.isEmpty();
        Arbiter.refund(held.charge());
    }

    /** Follows an allocation. A capture reuses what it has freed, and those bytes must not count twice. */
    void reused(long start, long bytes) {
        if (isEmpty) {
            return;
        }
        long end = start + bytes;
        synchronized (Arbiter.LOCK) {
            for (var last = byAddress.lowerEntry(end); last != null && last.getValue().end() > start;
                    last = byAddress.lowerEntry(end)) {
                Held held = last.getValue();
                if (held.end() > end) {
                    put(new Held(held.charge().another(held.end() - end), end, held.watch()));
                }
                if (held.start() < start) {
                    put(new Held(held.charge().another(start - held.start()), held.start(), held.watch()));
                }
                remove(held);
            }
        }
    }

    /** Whether a request would reuse what the latest capture has freed, and so add nothing to an account. */
    boolean wouldReuse(Account account, BlockRequest request) {
        if (isEmpty || !pool.fitsInScratch(request.bytes(), request.stream())) {
            return false;
        }
        synchronized (Arbiter.LOCK) {
            return !isEmpty && request.bytes() <= byWatch.lastEntry().getValue().keySet().stream()
                    .filter(charge -> charge.account.isWithin(account)).mapToLong(charge -> charge.bytes).sum();
        }
    }

    /** Nothing reports the end of a graph, so whoever needs the room or reads a budget asks. */
    void refundReleased() {
        if (isEmpty) {
            return;
        }
        Set<Long> ended;
        synchronized (Arbiter.LOCK) {
            ended = new HashSet<>(byWatch.keySet());
        }
        Arrays.stream(pool.openWatches()).forEach(ended::remove);
        synchronized (Arbiter.LOCK) {
            ended.forEach(watch -> List.copyOf(byWatch.getOrDefault(watch, Map.of()).values()).forEach(this::remove));
        }
    }
}
