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
 * A Spark task's memory on one GPU. When the task ends, fails or is killed, the plugin closes the buffers that are
 * still open. That happens after the task's own completion listeners, and before the next task gets the slot.
 *
 * <pre>{@code
 * rdd.mapPartitions(rows -> {
 *     DeviceBuffer scratch = TaskScope.current().buffer(64 << 20);
 *     return process(rows, scratch.address());
 * });
 * }</pre>
 *
 * <p>A request that finds no room spills, and then waits for the other tasks on the GPU. When all of them hold memory
 * and wait for more, the youngest gets a {@link io.lazyfree.GpuOutOfMemoryException}, and Spark tries it again. The
 * plugin then admits only half as many of that stage's tasks as held memory, unless it is a barrier stage. To fail no
 * task at all, run the allocating part through {@link #budget()}.
 *
 * <p>A task that is killed stops waiting within about 0.1 s, with or without an interrupt. A task of a barrier stage
 * fails after a stall of 5 s if only its own stage holds memory.
 *
 * <p>A scope is thread-safe, and you may pass it to other threads of its task. Stop those threads before the task ends.
 * The scope and its buffers throw {@link IllegalStateException} afterwards, but a saved address may then belong to
 * another task.
 */
public final class TaskScope {
    private final MeteredPool home;
    private final long task;
    private final Admission.Ticket ticket;
    private final Budget budget;
    private final BufferScope scope;
    private final OpenBuffers open = new OpenBuffers();
    private volatile boolean ended;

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

    /** Same as {@link #buffer(long, GpuStream, AllocationTag)}, on the default stream and with no tag. */
    public DeviceBuffer buffer(long bytes) {
        return buffer(bytes, GpuStream.DEFAULT);
    }

    /** Same as {@link #buffer(long, GpuStream, AllocationTag)}, with no tag. */
    public DeviceBuffer buffer(long bytes, GpuStream stream) {
        return track(() -> scope.buffer(bytes, stream));
    }

    /**
     * Allocates a buffer that is closed when the task ends. Any thread may close it earlier. It is freed behind the
     * work queued on its stream, so declare any other stream that uses it with {@link DeviceBuffer#useOn}.
     *
     * @param bytes the size
     * @param stream the stream on which the buffer is used, copied and freed
     * @param tag the name under which reports list the buffer
     * @throws io.lazyfree.GpuOutOfMemoryException if there is no room, even after spilling and waiting
     * @throws IllegalStateException if the task has ended
     */
    public DeviceBuffer buffer(long bytes, GpuStream stream, AllocationTag tag) {
        return track(() -> scope.buffer(bytes, stream, tag));
    }

    /**
     * {@return the executor's pool on this GPU} Do not close it. Blocks that you take from it directly outlive the
     * task.
     */
    public GpuPool pool() {
        return home.pool;
    }

    /**
     * {@return the task's own budget on this GPU} Do not close it. It has no limit at first. Work that you pass to its
     * {@link Budget#run run} is rolled back or split where the task would otherwise fail. The caller closes the buffers
     * that such work keeps.
     */
    public Budget budget() {
        return budget;
    }

    /** {@return the GPU's number for {@code cudaSetDevice}} The plugin does not make the device current. */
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
