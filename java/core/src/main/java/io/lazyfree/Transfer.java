package io.lazyfree;

/**
 * A copy or a fill that has been queued on a stream. It needs no closing, and may be ignored.
 *
 * <p>Later copies and fills of the same bytes follow it by themselves, on any stream. A kernel on another stream
 * needs {@link #awaitOn} first, and a {@linkplain DeviceBuffer#hostView host view} needs {@link #await}.
 *
 * <p>One that was captured into a graph runs at each launch, and its methods throw {@link IllegalStateException}.
 */
public final class Transfer {
    /** A ticket is one of these, or a number that native code knows the transfer by. */
    private static final long DONE = 0;
    private static final long CAPTURED = -1;

    private final NativeTransfers core;
    private volatile long ticket;

    Transfer(NativeTransfers core, long ticket) {
        this.core = core;
        this.ticket = ticket;
    }

    /**
     * Blocks until the bytes have arrived.
     *
     * @throws GpuDriverException if it, or earlier work on the GPU, has failed
     */
    public void await() {
        long number = ticket();
        if (number != DONE) {
            core.await(number);
            ticket = DONE;
        }
    }

    /**
     * Makes the work that is queued on a stream from now on wait for the transfer. The host does not wait, unless
     * the stream is being captured or is of another GPU. To use the buffer there, also
     * {@linkplain DeviceBuffer#useOn declare} the stream.
     *
     * @param stream a raw stream, or one that is registered with any pool
     */
    public void awaitOn(GpuStream stream) {
        NativeTransfers owner = stream.transfersOr(core);
        long number = ticket();
        if (number != DONE) {
            core.awaitOn(number, owner, stream.token);
        }
    }

    /** {@return whether the bytes have arrived} It does not block. */
    public boolean isDone() {
        long number = ticket();
        if (number != DONE && core.isDone(number)) {
            ticket = DONE;
        }
        return ticket == DONE;
    }

    boolean mayBeRunning() {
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
