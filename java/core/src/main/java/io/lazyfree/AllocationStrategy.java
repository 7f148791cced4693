package io.lazyfree;

/** Who does the allocating. Sizeless free, misuse detection and counters work with each. */
public enum AllocationStrategy {
    /** lazyfree's own heap. */
    POOL,
    /**
     * The device's default stream-ordered pool, as {@code cudaMallocAsync} uses it. Its release
     * threshold is the {@linkplain GpuPoolBuilder#maxIdle cap on idle bytes}.
     */
    DRIVER_POOL,
    /** One {@code cudaMalloc} and {@code cudaFree} for each block, so that compute-sanitizer sees them all. */
    EAGER
}
