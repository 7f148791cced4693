package io.lazyfree.internal.buffers;

/** Whoever a block counts against. Its block is reachable from a static field, so it must not lead to the pool. */
public interface Payer {
    /**
     * Follows the free of the block, with no lock held.
     *
     * @param pool the block's pool
     * @param address where the block was
     * @param watch 0, or the number by which the pool knows a graph that keeps the memory
     */
    void freed(BufferPool pool, long address, long watch);
}
