package io.lazyfree;

import io.lazyfree.internal.observing.FlightEvents;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;

/** Asks spill handlers for room, and retries an allocation while they make progress. */
final class Spiller {
    /** Rounds in which handlers may claim to have helped, with nothing to show for it. */
    private static final int FRUITLESS_ROUNDS = 16;

    private final GpuPool pool;
    private final List<SpillHandler> handlers = new CopyOnWriteArrayList<>();
    private final LongAdder spills = new LongAdder();
    private final ThreadLocal<SpillProgress> inHandler = new ThreadLocal<>();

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
    }

    long spills() {
        return spills.sum();
    }

    /** Notes that this thread has freed a block (1) or allocated one (-1), in case a handler is doing so. */
    void countFreed(long address, int blocks) {
        SpillProgress progress = inHandler.get();
        if (progress != null && address != 0) {
            progress.countFreed(blocks);
        }
    }

    /** Returns the address from the first retry that succeeds, or throws the report of the last failure. */
    long recover(long bytes, Shortage first, LongSupplier retry) {
        if (handlers.isEmpty() || first.neededBytes() == 0 || inHandler.get() != null) {
            throw failure(bytes, first);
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
                return lastTry(bytes, shortage, retry);
            }
        }
        throw failure(bytes, shortage);
    }

    /** Another thread may have spilled what there was, so even a refusal earns one more try. */
    private long lastTry(long bytes, Shortage shortage, LongSupplier retry) {
        long result = shortage.isInjected() ? shortage.bits() : retry.getAsLong();
        if (result < 0) {
            throw failure(bytes, new Shortage(result));
        }
        return result;
    }

    private boolean ask(SpillHandler handler, long bytes, Shortage shortage, SpillProgress progress) {
        long start = System.nanoTime();
        boolean claimed = false;
        progress.nextHandler();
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
            FlightEvents.spill(shortage.neededBytes(), claimed, System.nanoTime() - start);
        }
    }

    private RuntimeException failure(long bytes, Shortage shortage) {
        RuntimeException failure = pool.core().explain(bytes, shortage);
        if (failure instanceof GpuOutOfMemoryException report) {
            FlightEvents.outOfMemory(report);
        }
        return failure;
    }
}
