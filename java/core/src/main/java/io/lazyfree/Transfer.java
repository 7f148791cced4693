package io.lazyfree;

import io.lazyfree.internal.buffers.QueuedTransfer;

/**
 * A copy or a fill that has been queued on a stream. It needs no closing, and may be ignored.
 *
 * <p>Later copies and fills of the same bytes follow it by themselves, on any stream. A kernel on another stream
 * needs {@link #awaitOn} first, and a {@linkplain DeviceBuffer#hostView host view} needs {@link #await}.
 *
 * <p>One that was captured into a graph runs at each launch, and its methods throw {@link IllegalStateException}.
 */
public final class Transfer {
    final QueuedTransfer queued;

    Transfer(QueuedTransfer queued) {
        this.queued = queued;
    }

    /**
     * Blocks until the bytes have arrived.
     *
     * @throws GpuDriverException if it, or earlier work on the GPU, has failed
     */
    public void await() {
        queued.await();
    }

    /**
     * Makes the work that is queued on a stream from now on wait for the transfer. The host does not wait, unless
     * the stream is being captured or is of another GPU. To use the buffer there, also
     * {@linkplain DeviceBuffer#useOn declare} the stream.
     *
     * @param stream a raw stream, or one that is registered with any pool
     */
    public void awaitOn(GpuStream stream) {
        queued.awaitOn(stream.ref());
    }

    /** {@return whether the bytes have arrived} It does not block. */
    public boolean isDone() {
        return queued.isDone();
    }
}
