package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.NativeTransfers;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import org.jspecify.annotations.Nullable;

/** A copy or a fill that has been queued on a stream. */
public final class QueuedTransfer {
    /** A ticket is one of these, or a number that native code knows the transfer by. */
    private static final long DONE = 0;
    private static final long CAPTURED = -1;

    /** Weak, or the source of a copy would keep the memory of the target's pool after that was dropped. */
    private final Reference<NativeTransfers> transfers;
    private volatile long ticket;

    QueuedTransfer(NativeTransfers core, long ticket) {
        this.transfers = new WeakReference<>(core);
        this.ticket = ticket;
    }

    public void await() {
        long number = ticket;
        NativeTransfers core = unlessDone(number);
        if (core != null) {
            core.await(number);
        }
        ticket = DONE;
    }

    public void awaitOn(StreamRef stream) {
        long number = ticket;
        NativeTransfers core = unlessDone(number);
        if (core != null) {
            core.awaitOn(number, stream.transfersOr(core), stream.token);
        }
    }

    public boolean isDone() {
        long number = ticket;
        NativeTransfers core = unlessDone(number);
        if (core == null || core.isDone(number)) {
            ticket = DONE;
        }
        return ticket == DONE;
    }

    public boolean mayBeRunning() {
        return ticket > DONE;
    }

    /** Null if the transfer is known to have ended. Those of a dropped pool are waited for before its record goes. */
    private @Nullable NativeTransfers unlessDone(long number) {
        if (number == CAPTURED) {
            throw new IllegalStateException("the transfer is part of a graph; wait for the graph's launch instead");
        }
        return number == DONE ? null : transfers.get();
    }
}
