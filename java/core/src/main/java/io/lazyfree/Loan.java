package io.lazyfree;

import io.lazyfree.internal.observing.Logs;
import io.lazyfree.internal.spilling.NoRoom;
import java.lang.System.Logger.Level;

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
        Spiller spiller = pool.spiller();
        Shortage first = new Shortage(shortageBits);
        if (spiller.isInHandler()) {
            return shortageBits;
        }
        try {
            return spiller.tryOnce(() -> spiller.recover(bytes, first, () -> retry(bytes, stream, tag)));
        } catch (NoRoom e) {
            return !first.isInjected() && pool.collectLeaks() ? retry(bytes, stream, tag) : Shortage.of(e).bits();
        } catch (RuntimeException e) {
            // Native code gets only the text.
            if (!pool.isClosed()) {
                Logs.log(Level.WARNING, "spilling for native code failed", e);
            }
            throw e;
        }
    }

    private long retry(long bytes, long stream, long tag) {
        return pool.core().allocate(bytes, stream, (int) tag);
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
