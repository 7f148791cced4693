package io.lazyfree;

import io.lazyfree.internal.buffers.QueuedTransfer;

/**
 * A copy or a fill that has been queued on a stream. It needs no closing, and you may ignore it.
 *
 * <p>Later copies and fills of the same bytes are ordered after it automatically, on any stream. Before a kernel on
 * another stream uses the bytes, call {@link #awaitOn}. Before the host uses them through a
 * {@linkplain DeviceBuffer#hostView host view}, call {@link #await}. On the simulated device bytes move at once, so a
 * missing wait goes unnoticed there.
 *
 * <p>A transfer that was captured into a graph runs at each launch, and its methods throw
 * {@link IllegalStateException}. The graph keeps the memory of both buffers out of other use until it is gone.
 */
public final class Transfer {
    final QueuedTransfer queued;

    Transfer(QueuedTransfer queued) {
        this.queued = queued;
    }

    /**
     * Blocks until the bytes have arrived.
     *
     * @throws GpuDriverException if the transfer, or earlier work on the GPU, has failed
     */
    public void await() {
        queued.await();
    }

    /**
     * Makes the work that is queued on a stream from now on wait for the transfer. The calling thread does not wait,
     * unless the stream is being captured or belongs to another GPU. To use the buffer on that stream, also call
     * {@link DeviceBuffer#useOn}.
     *
     * @param stream a raw stream, or one that is registered with any pool
     */
    public void awaitOn(GpuStream stream) {
        queued.awaitOn(stream.ref());
    }

    /** {@return whether the bytes have arrived} This does not block. */
    public boolean isDone() {
        return queued.isDone();
    }
}
