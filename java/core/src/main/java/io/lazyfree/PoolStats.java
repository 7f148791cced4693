package io.lazyfree;

/** The counters of a {@link GpuPool} at one moment. */
public final class PoolStats {
    private final long[] numbers;

    PoolStats(long[] numbers) {
        this.numbers = numbers;
    }

    /** {@return the bytes requested by the blocks that are live} */
    public long liveBytes() {
        return numbers[0];
    }

    /** {@return the bytes that the pool holds from the driver} */
    public long reservedBytes() {
        return numbers[1];
    }

    /** {@return the highest live bytes: exact on one stream, an upper bound across several} */
    public long peakLiveBytes() {
        return numbers[2];
    }

    /** {@return the highest reserved bytes} */
    public long peakReservedBytes() {
        return numbers[3];
    }

    /** {@return the number of blocks handed out} */
    public long allocations() {
        return numbers[4];
    }

    /** {@return the number of blocks taken back} */
    public long frees() {
        return numbers[5];
    }

    /** {@return the number of allocations served without new device memory} */
    public long reuses() {
        return numbers[6];
    }

    /** {@return the number of driver calls that get, map or release memory} */
    public long driverCalls() {
        return numbers[7];
    }

    /** {@return how often idle pages were moved to a new address} */
    public long remaps() {
        return numbers[8];
    }

    /** {@return the number of attempts that found no room, including those that a spill then rescued} */
    public long outOfMemoryErrors() {
        return numbers[9];
    }

    /** {@return the number of frees refused as double frees} */
    public long doubleFrees() {
        return numbers[10];
    }

    /** {@return the number of frees refused as invalid} */
    public long invalidFrees() {
        return numbers[11];
    }

    /** {@return how often a spill handler freed something} */
    public long spills() {
        return numbers[12];
    }

    @Override
    public String toString() {
        return "PoolStats[liveBytes=" + liveBytes() + ", reservedBytes=" + reservedBytes()
                + ", peakLiveBytes=" + peakLiveBytes() + ", peakReservedBytes=" + peakReservedBytes()
                + ", allocations=" + allocations() + ", frees=" + frees()
                + ", reuses=" + reuses() + ", driverCalls=" + driverCalls()
                + ", remaps=" + remaps() + ", outOfMemoryErrors=" + outOfMemoryErrors()
                + ", doubleFrees=" + doubleFrees() + ", invalidFrees=" + invalidFrees()
                + ", spills=" + spills() + "]";
    }
}
