package io.lazyfree;

/** The counters of a {@link KernelHeap} at one moment. They are exact unless a kernel was launched meanwhile. */
public final class KernelHeapStats {
    private final long[] numbers;

    KernelHeapStats(long[] numbers) {
        this.numbers = numbers;
    }

    /** {@return the bytes in live blocks, as rounded up to their size classes} */
    public long liveBytes() {
        return numbers[0];
    }

    /** {@return the number of calls of {@code malloc} that gave a block} */
    public long allocations() {
        return numbers[1];
    }

    /** {@return the number of calls of {@code free} that took one back} */
    public long frees() {
        return numbers[2];
    }

    /** {@return the number of calls of {@code malloc} that found no room} */
    public long failedAllocations() {
        return numbers[3];
    }

    /** {@return the number of frees ignored as double frees} */
    public long doubleFrees() {
        return numbers[4];
    }

    /** {@return the number of frees ignored as invalid} */
    public long invalidFrees() {
        return numbers[5];
    }

    @Override
    public String toString() {
        return "KernelHeapStats[liveBytes=" + liveBytes() + ", allocations=" + allocations()
                + ", frees=" + frees() + ", failedAllocations=" + failedAllocations()
                + ", doubleFrees=" + doubleFrees() + ", invalidFrees=" + invalidFrees() + "]";
    }
}
