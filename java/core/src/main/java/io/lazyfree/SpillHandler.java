package io.lazyfree;

/** An engine's way of freeing blocks when the pool has used up its own idle memory. */
@FunctionalInterface
public interface SpillHandler {
    /**
     * Frees what the engine can spare.
     *
     * <p>It runs on the thread that is allocating, perhaps on several at once, with no lock held. It
     * may block and may call the pool, but an allocation made here does not spill in turn.
     *
     * <p>If it returns true with nothing to show for it, the later handlers are asked too, and the allocation
     * fails after 16 such rounds.
     *
     * @param bytesNeeded how much must be freed at least
     * @return whether anything was freed, so that the pool should try again
     */
    boolean spill(long bytesNeeded);
}
