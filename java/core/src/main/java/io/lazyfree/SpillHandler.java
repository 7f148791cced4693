package io.lazyfree;

/** A callback that frees blocks when a pool has no room; see {@link GpuPool#addSpillHandler}. */
@FunctionalInterface
public interface SpillHandler {
    /**
     * Frees what the engine can spare.
     *
     * <p>The pool calls this on the thread that is allocating, with no lock held, and possibly on several threads at
     * once. The handler may block and may call the pool, but an allocation that it makes neither spills nor waits for
     * tasks.
     *
     * <p>The pool tries the allocation again each time that a handler returns true. It keeps asking the same handler as
     * long as that helps, which means that the handler frees more blocks than it allocates, or that fewer bytes are
     * needed than before. Otherwise it asks the later handlers too. It gives up when all return false, or after 16
     * rounds in which none helped and the live bytes reached no new low.
     *
     * <p>If the handler throws, the allocation throws the same exception, with the {@link GpuOutOfMemoryException} as a
     * suppressed exception.
     *
     * @param bytesNeeded the least number of bytes that must be freed
     * @return whether anything was freed, so that the pool should try again
     */
    boolean spill(long bytesNeeded);
}
