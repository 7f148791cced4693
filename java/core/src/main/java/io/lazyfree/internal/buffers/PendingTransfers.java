package io.lazyfree.internal.buffers;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The transfers that may still be using one block, so that a later use of the same bytes can follow them. */
final class PendingTransfers {
    /** The GPU is not asked which have finished while there are fewer than this. */
    private static final int FEW = 8;

    private record Use(long start, long end, boolean writes, QueuedTransfer transfer) {}

    private final List<Use> uses = new ArrayList<>();
    private int nextInquiry = FEW;

    /** Puts a stream, or else the host, behind the transfers that an access to a range would race with. */
    void precede(long offset, long length, boolean writes, @Nullable StreamRef stream) {
        List<QueuedTransfer> earlier = rivals(offset, offset + length, writes);
        for (int i = 0; i < earlier.size(); i++) {
            if (stream == null) {
                earlier.get(i).await();
            } else {
                earlier.get(i).awaitOn(stream);
            }
        }
    }

    private synchronized List<QueuedTransfer> rivals(long start, long end, boolean writes) {
        if (uses.size() >= nextInquiry) {
            uses.removeIf(use -> use.transfer.isDone());
            nextInquiry = Math.max(FEW, 2 * uses.size());
        }
        List<QueuedTransfer> rivals = List.of();
        for (int i = 0; i < uses.size(); i++) {
            Use use = uses.get(i);
            if (use.start < end && start < use.end && (writes || use.writes) && use.transfer.mayBeRunning()) {
                rivals = rivals.isEmpty() ? new ArrayList<>() : rivals;
                rivals.add(use.transfer);
            }
        }
        return rivals;
    }

    synchronized void add(long offset, long length, boolean writes, QueuedTransfer transfer) {
        if (transfer.mayBeRunning()) {
            // A write has followed every earlier use of its range, and so stands in for them.
            uses.removeIf(use -> writes && offset <= use.start && use.end <= offset + length);
            uses.add(new Use(offset, offset + length, writes, transfer));
        }
    }
}
