package io.lazyfree;

import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.tasks.Counters;
import java.time.Duration;

/** The counters of a {@link GpuPool} at one moment. */
public final class PoolStats {
    private final Figures figures;
    private final long spills;
    private final Counters.Reading tasks;

    PoolStats(Figures figures, long spills, Counters.Reading tasks) {
        this.figures = figures;
        this.spills = spills;
        this.tasks = tasks;
    }

    /** {@return the bytes requested by the blocks that are live} */
    public long liveBytes() {
        return figures.get("liveBytes");
    }

    /** {@return the bytes that the pool holds from the driver} */
    public long reservedBytes() {
        return figures.get("reservedBytes");
    }

    /**
     * {@return the peak of the live bytes} While several threads are in the pool at once, it is sampled and may miss a
     * brief peak.
     */
    public long peakLiveBytes() {
        return figures.get("peakLiveBytes");
    }

    /** {@return the peak of the reserved bytes} */
    public long peakReservedBytes() {
        return figures.get("peakReservedBytes");
    }

    /**
     * {@return the bytes of host pages that the pool holds, for its overflow and during sleep} They are not part of the
     * reserved bytes. They are pinned, on the NUMA node nearest to the GPU. The pool takes them only within the memory
     * limit of the process's cgroup, and leaves a sixteenth of the host's memory free, or 1 GiB if that is less.
     */
    public long hostBytes() {
        return figures.get("hostBytes");
    }

    /** {@return the peak of the host bytes} */
    public long peakHostBytes() {
        return figures.get("peakHostBytes");
    }

    /** {@return the number of blocks handed out} */
    public long allocations() {
        return figures.get("allocations");
    }

    /** {@return the number of blocks taken back} */
    public long frees() {
        return figures.get("frees");
    }

    /** {@return the number of allocations served without new device memory} */
    public long reuses() {
        return figures.get("reuses");
    }

    /** {@return the number of driver calls that get, map or release memory} */
    public long driverCalls() {
        return figures.get("driverCalls");
    }

    /** {@return how often idle pages were moved to a new address} */
    public long remaps() {
        return figures.get("remaps");
    }

    /** {@return the number of attempts that found no room, including those that a spill then rescued} */
    public long outOfMemoryErrors() {
        return figures.get("outOfMemoryErrors");
    }

    /** {@return the number of requests whose out-of-memory error reached the caller} It is 0 in a healthy job. */
    public long failures() {
        return figures.get("failures");
    }

    /** {@return the number of frees refused as double frees} */
    public long doubleFrees() {
        return figures.get("doubleFrees");
    }

    /** {@return the number of frees refused as invalid} */
    public long invalidFrees() {
        return figures.get("invalidFrees");
    }

    /** {@return how often a spill handler freed something} */
    public long spills() {
        return spills;
    }

    /** {@return how many requests of tasks are waiting for memory now} */
    public long waiting() {
        return tasks.waiting();
    }

    /** {@return the total time that requests of tasks have waited for memory, including the current waits} */
    public Duration timeWaited() {
        return Duration.ofNanos(tasks.waitedNanos());
    }

    /** {@return how often a task's work was rolled back} */
    public long rollbacks() {
        return tasks.rollbacks();
    }

    /** {@return how often a task's input was split} */
    public long splits() {
        return tasks.splits();
    }

    /** {@return the bytes that spill stores have copied off the device} */
    public long spilledBytes() {
        return tasks.spilledBytes();
    }

    /** {@return the bytes that spill stores have read back, as whole buffers or as ranges} */
    public long restoredBytes() {
        return tasks.restoredBytes();
    }

    @Override
    public String toString() {
        return "PoolStats[" + figures + ", spills=" + spills + ", " + tasks + "]";
    }
}
