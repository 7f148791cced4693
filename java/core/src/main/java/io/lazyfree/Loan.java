package io.lazyfree;

import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.spilling.Wanted;

/**
 * A pool as lent to native code, which calls the private methods from any thread and refers to this object weakly.
 * Each of them takes and returns only {@code long}s.
 */
final class Loan {
    private final GpuPool pool;
    private final long pointer;

    Loan(GpuPool pool) {
        this.pool = pool;
        this.pointer = pool.open().lend(this);
    }

    /** {@return the {@code lazyfree_pool*}} */
    long pointer() {
        return pointer;
    }

    /** Starts counting the blocks that this thread frees and allocates from C, and returns the tally. */
    long beginTally() {
        return Native.beginTally(pointer);
    }

    /** Returns the blocks freed, less those allocated. */
    int endTally(long tally) {
        return Native.endTally(pointer, tally);
    }

    /** Returns an address, or the bits of the last shortage. It waits for no task, since C cannot roll one back. */
    private long spill(long bytes, long stream, long tag, long shortageBits) {
        try {
            Wanted wanted = new Wanted(bytes, stream, (int) tag);
            return pool.spiller().recoverForNativeCode(wanted, new Shortage(shortageBits));
        } catch (RuntimeException e) {
            // Native code gets only the text.
            if (!pool.isClosed()) {
                String text = pool.name() + ": spilling for native code failed";
                Warnings.log(pool.name(), Warnings.Kind.FAILED_SPILL, text, e);
            }
            throw e;
        }
    }

    /** Follows a failure that native code has recorded, before its caller hears of it. */
    private long failed(long bytes, long shortageBits) {
        Native.passOnLog();
        if (FlightEvents.wanted()
                && pool.core().explain(bytes, new Shortage(shortageBits)) instanceof GpuOutOfMemoryException report) {
            FlightEvents.outOfMemory(pool.name(), report);
        }
        return 0;
    }

    private long addHandler(long number) {
        pool.addSpillHandler(new NativeHandler(pointer, number));
        return 0;
    }

    private long removeHandler(long number) {
        pool.removeSpillHandler(new NativeHandler(pointer, number));
        return 0;
    }

    private record NativeHandler(long pointer, long number) implements SpillHandler {
        @Override
        public boolean spill(long bytesNeeded) {
            return Native.askHandler(pointer, number, bytesNeeded);
        }
    }
}
