package io.lazyfree.spark;

import io.lazyfree.AllocationTag;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;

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
 * <p>A scope is thread-safe, and may be passed to other threads of its task. They must have stopped
 * queuing work on its buffers by the time the task ends.
 */
public final class TaskScope {
    private static final int FIRST_SWEEP = 1024;

    private final MeteredPool home;
    private final long task;

    /** Guards itself and the fields below. By address, so that a reused block displaces its closed buffer. */
    private final Map<Long, DeviceBuffer> buffers = new HashMap<>();
    private int nextSweep = FIRST_SWEEP;
    private volatile boolean ended;

    TaskScope(MeteredPool home, long task) {
        this.home = home;
        this.task = task;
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
        return track(() -> home.pool.buffer(bytes, stream));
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
        return track(() -> home.pool.buffer(bytes, stream, tag));
    }

    /**
     * {@return the executor's pool on this GPU, which the plugin closes} Blocks that are taken from it
     * directly outlive the task.
     */
    public GpuPool pool() {
        return home.pool;
    }

    /** {@return the GPU's number in this process, as {@code cudaSetDevice} takes it} */
    public int deviceOrdinal() {
        return home.gpu.ordinal();
    }

    private DeviceBuffer track(Supplier<DeviceBuffer> allocate) {
        if (ended) {
            throw hasEnded(task);
        }
        // Outside the lock, because a spill handler may wait for another thread of the task.
        DeviceBuffer buffer = allocate.get();
        if (buffer.size() == 0) {
            return buffer;
        }
        synchronized (buffers) {
            if (!ended) {
                buffers.put(buffer.address(), buffer);
                forgetClosed();
                return buffer;
            }
        }
        buffer.close();
        throw hasEnded(task);
    }

    /** Keeps a long task from collecting closed buffers. Doubling makes the cost per allocation constant. */
    private void forgetClosed() {
        if (buffers.size() >= nextSweep) {
            buffers.values().removeIf(buffer -> !isOpen(buffer));
            nextSweep = Math.max(FIRST_SWEEP, 2 * buffers.size());
        }
    }

    /** A buffer frees its block once, whichever thread closes it first. */
    void end() {
        List<DeviceBuffer> remaining;
        synchronized (buffers) {
            ended = true;
            remaining = List.copyOf(buffers.values());
            buffers.clear();
        }
        RuntimeException failure = null;
        for (DeviceBuffer buffer : remaining) {
            if (isOpen(buffer)) {
                home.countReclaimed(buffer.size());
            }
            try {
                buffer.close();
            } catch (RuntimeException e) {
                failure = failure == null ? e : failure;
            }
        }
        if (failure != null) {
            throw failure;
        }
    }

    private static boolean isOpen(DeviceBuffer buffer) {
        try {
            return buffer.address() != 0;
        } catch (IllegalStateException closed) {
            return false;
        }
    }

    static IllegalStateException hasEnded(long task) {
        return new IllegalStateException("task " + task + " has ended, and its GPU memory has been reclaimed");
    }
}
