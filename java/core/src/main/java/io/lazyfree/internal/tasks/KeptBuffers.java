package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.View;
import java.util.ArrayList;
import java.util.List;

/** Buffers that work has kept for a caller who has not received them yet. It is thread-safe. */
final class KeptBuffers {
    private static final int FIRST_SWEEP = 64;

    private List<View> buffers = new ArrayList<>();
    private int nextSweep = FIRST_SWEEP;

    synchronized void add(View buffer) {
        buffers.add(buffer);
        // Doubling makes the cost of forgetting the closed ones constant for each buffer.
        if (buffers.size() >= nextSweep) {
            buffers.removeIf(kept -> !kept.isOpen());
            nextSweep = Math.max(FIRST_SWEEP, 2 * buffers.size());
        }
    }

    void moveTo(KeptBuffers other) {
        takeAll().forEach(other::add);
    }

    /** Closes them all, and adds what goes wrong to the failure that is the reason. */
    void closeBecauseOf(Throwable failure) {
        for (View buffer : takeAll()) {
            try {
                buffer.close();
            } catch (RuntimeException e) {
                failure.addSuppressed(e);
            }
        }
    }

    private synchronized List<View> takeAll() {
        List<View> taken = buffers;
        buffers = new ArrayList<>();
        return taken;
    }
}
