package io.lazyfree;

import io.lazyfree.internal.jni.Figures;

/** The counters of a {@link KernelHeap} at one moment. They are exact unless a kernel was launched meanwhile. */
public final class KernelHeapStats {
    private final Figures figures;

    KernelHeapStats(Figures figures) {
        this.figures = figures;
    }

    /** {@return the bytes in live blocks, as rounded up to their size classes} */
    public long liveBytes() {
        return figures.get("liveBytes");
    }

    /** {@return the number of calls of {@code malloc} that gave a block} */
    public long allocations() {
        return figures.get("allocations");
    }

    /** {@return the number of calls of {@code free} that freed a block} */
    public long frees() {
        return figures.get("frees");
    }

    /** {@return the number of calls of {@code malloc} that found no room} */
    public long failedAllocations() {
        return figures.get("failedAllocations");
    }

    /** {@return the number of frees ignored as double frees} */
    public long doubleFrees() {
        return figures.get("doubleFrees");
    }

    /** {@return the number of frees ignored as invalid} */
    public long invalidFrees() {
        return figures.get("invalidFrees");
    }

    @Override
    public String toString() {
        return "KernelHeapStats[" + figures + "]";
    }
}
