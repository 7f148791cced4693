package io.lazyfree;

/** Where a pool's memory lives, and who can access it. */
public enum MemoryKind {
    /** Memory on the GPU, which only the GPU can access. */
    DEVICE,
    /**
     * Memory that the driver moves between the host and the GPU. The host can write it at any time, so a freed block is
     * reused only after its work has finished, and an allocation may wait for that. The pool is capped at the device's
     * size less the headroom, unless it has a {@link GpuPoolBuilder#limit}.
     */
    MANAGED,
    /**
     * Page-locked host memory, which the GPU can access. Blocks are reused as for {@link #MANAGED} memory. The pool
     * stays within what the host has available, and within the memory limit of the process's cgroup.
     */
    PINNED_HOST
}
