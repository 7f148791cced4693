package io.lazyfree;

/** Where a pool's memory lives, and who can touch it. */
public enum MemoryKind {
    /** On the GPU, for the GPU. */
    DEVICE,
    /**
     * Moved between host and GPU by the driver. A freed block is reused only after its work has finished, which an
     * allocation may wait for. The pool is capped at the device's size unless it has a {@link GpuPoolBuilder#limit}.
     */
    MANAGED,
    /** Page-locked on the host, and reachable from the GPU. Reused like {@link #MANAGED} memory. */
    PINNED_HOST
}
