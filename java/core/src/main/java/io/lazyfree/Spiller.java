package io.lazyfree;

import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.spilling.Contention;
import io.lazyfree.internal.spilling.Failure;
import io.lazyfree.internal.spilling.NoRoom;
import io.lazyfree.internal.spilling.Spilling;
import io.lazyfree.internal.spilling.Wanted;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BooleanSupplier;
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
    /** A dropped store may free its blocks and leave just after a request has failed, which earns one more try. */
    private volatile boolean everHadHandler;
    private volatile @Nullable Contention contention;
    private volatile @Nullable Loan loan;

    Spiller(GpuPool pool) {
        this.pool = pool;
    }

    void add(SpillHandler handler) {
        everHadHandler = true;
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

    Map<String, Long> usedByBudget() {
        Contention tasks = contention;
        return tasks == null ? Map.of() : tasks.usedByBudget();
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
    long recover(Wanted wanted, Shortage first) {
        long result = first.bits();
        if (!isInHandler()) {
            result = spill(wanted, first, true);
            Contention tasks = contention;
            if (result < 0 && Boolean.TRUE.equals(triesOnce.get())) {
                throw new Shortage(result).refusal();
            }
            if (result < 0 && tasks != null && tasks.isInTask()) {
                return tasks.await(wanted, new Shortage(result).refusal(), () -> tryAgain(wanted));
            }
        }
        result = collectIfShort(wanted, first, result, true);
        if (result < 0) {
            throw deliver(explain(wanted, new Shortage(result).refusal()));
        }
        return result;
    }

    /** Returns an address, or the bits of the last shortage. Native code records its own failures. */
    long recoverForNativeCode(Wanted wanted, Shortage first) {
        return isInHandler() ? first.bits() : collectIfShort(wanted, first, spill(wanted, first, false), false);
    }

    private long retry(Wanted wanted) {
        return pool.core().allocate(wanted.bytes(), wanted.stream(), wanted.tag());
    }

    private long collectIfShort(Wanted wanted, Shortage first, long result, boolean forJava) {
        boolean mayHelp = result < 0 && first.neededBytes() > 0 && !first.isInjected();
        if (!mayHelp || !pool.collectLeaks()) {
            return result;
        }
        // What was collected may have kept a store from spilling.
        long again = retry(wanted);
        return again < 0 && !isInHandler() ? spill(wanted, new Shortage(again), forJava) : again;
    }

    private long tryAgain(Wanted wanted) {
        long result = retry(wanted);
        if (result < 0) {
            result = spill(wanted, new Shortage(result), true);
        }
        if (result < 0) {
            throw new Shortage(result).refusal();
        }
        return result;
    }

    /** Returns an address, or the bits of the last shortage. */
    private long spill(Wanted wanted, Shortage first, boolean forJava) {
        if (!everHadHandler || first.neededBytes() == 0) {
            return first.bits();
        }
        SpillProgress progress = new SpillProgress(pool.core(), first);
        Shortage shortage = first;
        for (int fruitless = 0; fruitless < FRUITLESS_ROUNDS; fruitless++) {
            boolean claimed = false;
            for (SpillHandler handler : handlers) {
                try {
                    if (!ask(handler, shortage, progress)) {
                        continue;
                    }
                } catch (RuntimeException e) {
                    // The request ends here. If that is because one of the handler's own failed, that one counts.
                    Failure failure = explain(wanted, shortage.refusal());
                    e.addSuppressed(forJava && Failure.reportIn(e) == null ? deliver(failure) : failure.report());
                    throw e;
                }
                claimed = true;
                long result = retry(wanted);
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
                return shortage.isInjected() ? shortage.bits() : retry(wanted);
            }
        }
        return shortage.bits();
    }

    private boolean ask(SpillHandler handler, Shortage shortage, SpillProgress progress) {
        long start = System.nanoTime();
        boolean claimed = false;
        progress.nextHandler();
        Loan lent = loan;
        long tally = lent == null ? 0 : lent.beginTally();
        inHandler.set(progress);
        pool.listeners().add(1);
        try {
            claimed = handler.spill(shortage.neededBytes());
            return claimed;
        } finally {
            pool.listeners().add(-1);
            inHandler.remove();
            progress.countFreed(lent == null ? 0 : lent.endTally(tally));
            FlightEvents.spill(pool.name(), shortage.neededBytes(), claimed, System.nanoTime() - start);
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
    public boolean askHandlers(NoRoom refusal, Predicate<SpillHandler> which, BooleanSupplier helped) {
        Shortage shortage = Shortage.of(refusal);
        SpillProgress progress = new SpillProgress(pool.core(), shortage);
        for (SpillHandler handler : handlers) {
            if (which.test(handler) && ask(handler, shortage, progress) && helped.getAsBoolean()) {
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
        pool.listeners().add(on ? 1 : -1);
    }

    @Override
    public Wanted wanted(long bytes, GpuStream stream, AllocationTag tag) {
        return new Wanted(bytes, stream.token, tag.id);
    }

    @Override
    public Failure explain(
            Wanted wanted, NoRoom refusal, @Nullable String budget, @Nullable String cause, String remark) {
        RuntimeException report = pool.core().explain(wanted.bytes(), Shortage.of(refusal));
        Contention tasks = contention;
        if (tasks != null && report instanceof GpuOutOfMemoryException ofPool) {
            report = ofPool.amended(cause, tasks.usage() + remark);
        }
        return new FailedRequest(pool.core(), wanted, report, budget);
    }

    /** Returns the exception to throw. */
    private RuntimeException deliver(Failure failure) {
        Contention tasks = contention;
        if (tasks == null) {
            failure.record();
        } else {
            tasks.deliver(failure);
        }
        return failure.report();
    }
}
