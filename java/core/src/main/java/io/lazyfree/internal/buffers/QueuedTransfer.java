package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.NativeTransfers;

/** A copy or a fill that has been queued on a stream. */
public final class QueuedTransfer {
    /** A ticket is one of these, or a number that native code knows the transfer by. */
    private static final long DONE = 0;
    private static final long CAPTURED = -1;

    private final NativeTransfers core;
    private volatile long ticket;

    QueuedTransfer(NativeTransfers core, long ticket) {
        this.core = core;
        this.ticket = ticket;
    }

    public void await() {
        long number = ticket();
        if (number != DONE) {
            core.await(number);
            ticket = DONE;
        }
    }

    public void awaitOn(StreamRef stream) {
        NativeTransfers owner = stream.transfersOr(core);
        long number = ticket();
        if (number != DONE) {
            core.awaitOn(number, owner, stream.token);
        }
    }

    public boolean isDone() {
        long number = ticket();
        if (number != DONE && core.isDone(number)) {
            ticket = DONE;
        }
        return ticket == DONE;
    }

    public boolean mayBeRunning() {
        return ticket > DONE;
    }

    private long ticket() {
        long number = ticket;
        if (number == CAPTURED) {
            throw new IllegalStateException("the transfer is part of a graph; wait for the graph's launch instead");
        }
        return number;
    }
}
