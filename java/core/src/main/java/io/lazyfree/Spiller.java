package io.lazyfree;

import io.lazyfree.internal.observing.FlightEvents;
import io.lazyfree.internal.spilling.Contention;
import io.lazyfree.internal.spilling.NoRoom;
import io.lazyfree.internal.spilling.Spilling;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BooleanSupplier;
import java.util.function.LongSupplier;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Asks spill handlers for room, and retries an allocation while they make progress. In a task, it then waits. */
final class Spiller implements Spilling {
    /** Rounds in which handlers may claim to have helped, with nothing to show for it. */
    private static final int FRUITLESS_ROUNDS = 16;

    private final GpuPool pool;
    private final List<SpillHandler> handlers = new CopyOnWriteArrayList<>();
    private final LongAdder spills = new LongAdder();
    private final ThreadLocal<SpillProgress> inHandler = new ThreadLocal<>();
    private final ThreadLocal<Boolean> triesOnce = new ThreadLocal<>();
    private volatile @Nullable Contention contention;
    private volatile @Nullable Loan loan;

    Spiller(GpuPool pool) {
        this.pool = pool;
    }

    void add(SpillHandler handler) {
        handlers.add(handler);
    }

    void remove(SpillHandler handler) {
        handlers.remove(handler);
    }

    void clear() {
        handlers.clear();
        tellTasks();
    }

    /** Returns the pool's one loan to native code, which the first call makes. */
    synchronized Loan loan() {
        Loan lent = loan;
        if (lent == null) {
            lent = new Loan(pool);
            loan = lent;
        }
        return lent;
    }

    long spills() {
        return spills.sum();
    }

    /** Notes that this thread has freed a block (1) or allocated one (-1), for a handler or for tasks that wait. */
    void countFreed(long address, int blocks) {
        if (address == 0) {
            return;
        }
        SpillProgress progress = inHandler.get();
        if (progress != null) {
            progress.countFreed(blocks);
        } else if (blocks > 0) {
            tellTasks();
        }
    }

    private void tellTasks() {
        Contention tasks = contention;
        if (tasks != null) {
            tasks.freed();
        }
    }

    /** Returns the address from the first retry that succeeds, or throws the report of the last failure. */
    long recover(long bytes, Shortage first, LongSupplier retry) {
        if (isInHandler()) {
            throw report(bytes, first.refusal(), null, "");
        }
        long result = spill(bytes, first, retry);
        if (result >= 0) {
            return result;
        }
        NoRoom refusal = new Shortage(result).refusal();
        if (Boolean.TRUE.equals(triesOnce.get())) {
            throw refusal;
        }
        Contention tasks = contention;
        if (tasks == null) {
            throw report(bytes, refusal, null, "");
        }
        return tasks.await(bytes, refusal, () -> tryAgain(bytes, retry));
    }

    private long tryAgain(long bytes, LongSupplier retry) {
        long result = retry.getAsLong();
        if (result < 0) {
            result = spill(bytes, new Shortage(result), retry);
        }
        if (result < 0) {
            throw new Shortage(result).refusal();
        }
        return result;
    }

    /** Returns an address, or the bits of the last shortage. */
    private long spill(long bytes, Shortage first, LongSupplier retry) {
        if (handlers.isEmpty() || first.neededBytes() == 0) {
            return first.bits();
        }
        SpillProgress progress = new SpillProgress(pool.core(), first);
        Shortage shortage = first;
        for (int fruitless = 0; fruitless < FRUITLESS_ROUNDS; fruitless++) {
            boolean claimed = false;
            for (SpillHandler handler : handlers) {
                if (!ask(handler, bytes, shortage, progress)) {
                    continue;
                }
                claimed = true;
                long result = retry.getAsLong();
                if (result >= 0) {
                    spills.increment();
                    return result;
                }
                shortage = new Shortage(result);
                boolean helped = progress.handlerHelped(shortage);
                if (helped || progress.liveBytesFell()) {
                    spills.increment();
                    fruitless = -1;
                }
                // Only a handler that is known to help is asked again ahead of the later ones.
                if (helped) {
                    break;
                }
            }
            if (!claimed) {
                // Another thread may have spilled what there was, so even a refusal earns one more try.
                return shortage.isInjected() ? shortage.bits() : retry.getAsLong();
            }
        }
        return shortage.bits();
    }

    private boolean ask(SpillHandler handler, long bytes, Shortage shortage, SpillProgress progress) {
        long start = System.nanoTime();
        boolean claimed = false;
        progress.nextHandler();
        Loan lent = loan;
        long tally = lent == null ? 0 : lent.beginTally();
        inHandler.set(progress);
        pool.watch(1);
        try {
            claimed = handler.spill(shortage.neededBytes());
            return claimed;
        } catch (RuntimeException e) {
            e.addSuppressed(pool.core().explain(bytes, shortage));
            throw e;
        } finally {
            pool.watch(-1);
            inHandler.remove();
            progress.countFreed(lent == null ? 0 : lent.endTally(tally));
            FlightEvents.spill(shortage.neededBytes(), claimed, System.nanoTime() - start);
        }
    }

    @Override
    public synchronized Contention contention(Supplier<Contention> create) {
        Contention tasks = contention;
        if (tasks == null) {
            tasks = create.get();
            contention = tasks;
        }
        return tasks;
    }

    @Override
    public <T> T tryOnce(Supplier<T> allocation) {
        Boolean before = triesOnce.get();
        triesOnce.set(true);
        try {
            return allocation.get();
        } finally {
            triesOnce.set(before);
        }
    }

    @Override
    public boolean isInHandler() {
        return inHandler.get() != null;
    }

    @Override
    public boolean askHandlers(long bytes, NoRoom refusal, Predicate<SpillHandler> which, BooleanSupplier helped) {
        Shortage shortage = Shortage.of(refusal);
        SpillProgress progress = new SpillProgress(pool.core(), shortage);
        for (SpillHandler handler : handlers) {
            if (which.test(handler) && ask(handler, bytes, shortage, progress) && helped.getAsBoolean()) {
                spills.increment();
                return true;
            }
        }
        return false;
    }

    @Override
    public boolean collectLeaks() {
        return pool.collectLeaks();
    }

    @Override
    public void countSpill() {
        spills.increment();
    }

    @Override
    public void reportFrees(boolean on) {
        pool.watch(on ? 1 : -1);
    }

    @Override
    public RuntimeException report(long bytes, NoRoom refusal, @Nullable String cause, String remark) {
        RuntimeException failure = pool.core().explain(bytes, Shortage.of(refusal));
        if (!(failure instanceof GpuOutOfMemoryException ofPool)) {
            return failure;
        }
        Contention tasks = contention;
        GpuOutOfMemoryException report = tasks == null ? ofPool : ofPool.amended(cause, tasks.usage() + remark);
        FlightEvents.outOfMemory(report);
        return report;
    }
}
