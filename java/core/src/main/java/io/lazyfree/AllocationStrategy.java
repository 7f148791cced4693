package io.lazyfree;

/** The allocator that places a pool's blocks. All three free without a size, detect misuse and keep counters. */
public enum AllocationStrategy {
    /** lazyfree's own heap. */
    POOL,
    /**
     * The device's default stream-ordered pool, which shares its idle memory with code that calls
     * {@code cudaMallocAsync}. It serves device memory only. Its release threshold is set to the lowest
     * {@link GpuPoolBuilder#maxIdle} among the open pools, and the last pool to close restores it.
     */
    DRIVER_POOL,
    /** One {@code cudaMalloc} and {@code cudaFree} for each block, so that compute-sanitizer sees its bounds. */
    EAGER
}
