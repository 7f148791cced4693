package io.lazyfree.spark;

import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.Facades;
import io.lazyfree.tasks.Budget;
import java.util.List;
import java.util.function.Supplier;
import org.apache.spark.TaskContext;

/**
 * A task's memory on one GPU. Buffers that are still open when the task ends, fails or is killed are
 * closed for it, each on the stream of its allocation.
 *
 * <pre>{@code
 * rdd.mapPartitions(rows -> {
 *     DeviceBuffer scratch = TaskScope.current().buffer(64 << 20);
 *     return process(rows, scratch.address());
 * });
 * }</pre>
 *
 * <p>A request that finds no room spills, and then waits for the other tasks on the GPU. When they all wait, the
 * youngest that holds memory gets a {@link io.lazyfree.GpuOutOfMemoryException}, unless work that runs through
 * {@link #budget()} can be repeated or split instead.
 *
 * <p>A scope is thread-safe, and may be passed to other threads of its task. They must have stopped
 * queuing work on its buffers by the time the task ends.
 */
public final class TaskScope {
    private final MeteredPool home;
    private final long task;
    private final Admission.Ticket ticket;
    private final Budget budget;
    private final BufferScope scope;
    private final OpenBuffers open = new OpenBuffers();
    private volatile boolean ended;

    TaskScope(MeteredPool home, long task) {
        this(home, task, home.admission.ticket(-1, () -> false));
    }

    /** To be called on the task's own thread. */
    TaskScope(MeteredPool home, long task, Admission.Ticket ticket) {
        this.home = home;
        this.task = task;
        this.ticket = ticket;
        this.budget = home.budget.child("task " + task, Long.MAX_VALUE);
        // The task cannot go on while its thread waits, even in work that runs through the budget.
        this.scope = (BufferScope) Facades.unwrap(budget).openScope(true);
        TaskContext context = TaskContext.get();
        if (context != null) {
            home.watchdog.add(budget, context);
        }
    }

    /**
     * {@return the scope of the calling thread's task, on the first GPU that it was assigned}
     *
     * @throws IllegalStateException outside a task, without the plugin, or if the task has no GPU
     */
    public static TaskScope current() {
        return perGpu().get(0);
    }

    /**
     * {@return the scopes of the calling thread's task, one for each GPU that it was assigned, in Spark's order}
     *
     * @throws IllegalStateException outside a task, without the plugin, or if the task has no GPU
     */
    public static List<TaskScope> perGpu() {
        return ExecutorPools.currentScopes();
    }

    /**
     * Allocates a buffer on the default stream.
     *
     * @param bytes the size
     * @return a buffer, which may be closed before the task ends
     * @throws IllegalStateException if the task has ended
     */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, GpuStream.DEFAULT);
    }

    /**
     * Allocates a buffer on a stream.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @return a buffer, which may be closed before the task ends
     * @throws IllegalStateException if the task has ended
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return track(() -> scope.buffer(bytes, stream));
    }

    /**
     * Allocates a buffer on a stream, with a tag.
     *
     * @param bytes the size
     * @param stream where the buffer is used, copied and freed
     * @param tag who the buffer is for
     * @return a buffer, which may be closed before the task ends
     * @throws IllegalStateException if the task has ended
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        return track(() -> scope.buffer(bytes, stream, tag));
    }

    /**
     * {@return the executor's pool on this GPU, which the plugin closes} Blocks that are taken from it
     * directly outlive the task.
     */
    public GpuPool pool() {
        return home.pool;
    }

    /**
     * {@return the task's own budget on this GPU, which the plugin closes} It has no limit at first. Work given to its
     * {@link Budget#run run} is rolled back or split where the task would otherwise fail. Buffers that such work keeps
     * are the caller's to close.
     */
    public Budget budget() {
        return budget;
    }

    /** {@return the GPU's number in this process, as {@code cudaSetDevice} takes it} */
    public int deviceOrdinal() {
        return home.gpu.ordinal();
    }

    private DeviceBuffer track(Supplier<DeviceBuffer> allocate) {
        try {
            ticket.enter(budget.usedBytes() == 0);
            DeviceBuffer buffer = allocate.get();
            ticket.noteMemory();
            open.add(buffer);
            return buffer;
        } catch (IllegalStateException e) {
            throw ended ? hasEnded(task) : e;
        }
    }

    void noteCrowdedOut() {
        ticket.noteCrowdedOut();
    }

    /** A buffer frees its block once, whichever thread closes it first. */
    void end() {
        ended = true;
        home.watchdog.remove(budget);
        try (budget; scope) {
            open.drain(home::countReclaimed);
        } finally {
            ticket.leave();
        }
    }

    static IllegalStateException hasEnded(long task) {
        return new IllegalStateException("task " + task + " has ended, and its GPU memory has been reclaimed");
    }
}
