package io.lazyfree;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.LongSupplier;

/** Asks spill handlers for room, and retries an allocation while they make progress. */
final class Spiller {
    /** Rounds that a handler may claim to have helped in, with nothing to show for it. */
    private static final int FRUITLESS_ROUNDS = 16;

    final List<SpillHandler> handlers = new CopyOnWriteArrayList<>();
    final LongAdder spills = new LongAdder();

    private final ThreadLocal<Boolean> spilling = new ThreadLocal<>();

    /** Returns the result of the first retry that succeeds, or throws the last failure. */
    long recover(GpuOutOfMemoryException first, LongSupplier retry, LongSupplier frees) {
        GpuOutOfMemoryException failure = first;
        int fruitless = 0;
        boolean helped = !handlers.isEmpty() && first.neededBytes() > 0 && spilling.get() == null;
        while (helped && fruitless < FRUITLESS_ROUNDS) {
            long freesBefore = frees.getAsLong();
            helped = askHandlers(failure);
            // Another thread may have spilled what there was, so even a refusal earns one more try.
            if (!helped && failure.verdict() == GpuOutOfMemoryException.Verdict.INJECTED) {
                break;
            }
            try {
                return retry.getAsLong();
            } catch (GpuOutOfMemoryException again) {
                boolean progress = frees.getAsLong() != freesBefore || again.neededBytes() < failure.neededBytes();
                fruitless = progress ? 0 : fruitless + 1;
                failure = again;
            }
        }
        FlightEvents.outOfMemory(failure);
        throw failure;
    }

    /** Asks in the order of registration, until one helps. */
    private boolean askHandlers(GpuOutOfMemoryException failure) {
        long start = System.nanoTime();
        boolean helped = false;
        spilling.set(true);
        try {
            helped = handlers.stream().anyMatch(handler -> handler.spill(failure.neededBytes()));
            spills.add(helped ? 1 : 0);
            return helped;
        } catch (RuntimeException e) {
            e.addSuppressed(failure);
            throw e;
        } finally {
            spilling.remove();
            FlightEvents.spill(failure.neededBytes(), helped, System.nanoTime() - start);
        }
    }
}
