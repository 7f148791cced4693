package io.lazyfree.internal.observe;

import io.lazyfree.ByteSize;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Debug mode's stack traces: where each block was allocated, and where recent ones were freed. A job that repeats
 * itself finds its addresses and its stacks known, and makes no garbage here.
 */
public final class DebugTracker {
    private static final int REMEMBERED_FREES = 8192;
    private static final int REPORTED_LEAKS = 20;

    private final String pool;
    private final Stacks stacks;
    /** A tree, since a hash table would stall one allocation for as long as it takes to grow. */
    private final Map<Block, Block> blocks = new TreeMap<>(Comparator.comparingLong(block -> block.address));
    private final Block probe = new Block();
    /** The blocks of the latest frees, by the number of the free. */
    private final @Nullable Block[] freed = new Block[REMEMBERED_FREES];
    private long allocations;
    private long frees;

    /** The supplier tells call stacks apart, and gives 0 when it cannot. */
    public DebugTracker(String pool, LongSupplier fingerprints) {
        this.pool = pool;
        stacks = new Stacks(fingerprints);
    }

    private @Nullable Block find(long address) {
        probe.address = address;
        return blocks.get(probe);
    }

    public void allocated(long address, long size, String tag) {
        if (address == 0) {
            return;
        }
        Throwable trace = stacks.current();
        synchronized (this) {
            Block block = find(address);
            if (block == null) {
                block = new Block();
                block.address = address;
                blocks.put(block, block);
            }
            block.size = size;
            block.tag = tag;
            block.allocation.note(++allocations, trace);
            block.free.number = 0;
        }
    }

    /** Names the latest allocation at an address. A free asks first, and so needs no lock while it waits. */
    public synchronized long allocationAt(long address) {
        Block block = find(address);
        return block == null ? 0 : block.allocation.number;
    }

    public void freed(long address, long allocation) {
        Throwable trace = stacks.current();
        synchronized (this) {
            Block block = find(address);
            // Otherwise another thread has been given the address since.
            if (block != null && block.allocation.number == allocation) {
                block.free.note(++frees, trace);
                int slot = (int) (frees % REMEMBERED_FREES);
                Block oldest = freed[slot];
                if (oldest != null && oldest.free.number == frees - REMEMBERED_FREES) {
                    blocks.remove(oldest);
                }
                freed[slot] = block;
            }
        }
    }

    public synchronized @Nullable Throwable origin(long address) {
        Block block = find(address);
        return block == null ? null : block.origin();
    }

    public synchronized @Nullable Throwable firstFree(long address) {
        Block block = find(address);
        return block == null || block.isLive() ? null : block.free.site("first freed here", block.origin());
    }

    /** Logs the blocks that are still live, and lets go of everything. */
    public void close() {
        List<Block> leaks;
        synchronized (this) {
            leaks = blocks.keySet().stream().filter(Block::isLive).limit(REPORTED_LEAKS).toList();
            blocks.clear();
            Arrays.fill(freed, null);
            stacks.clear();
        }
        leaks.forEach(leak -> Warnings.log(pool, Warnings.Kind.LEAK,
                String.format("%s: the block at 0x%x was never freed", pool, leak.address), leak.origin()));
    }

    /** The latest block at an address. */
    private static final class Block {
        private final Call allocation = new Call();
        private final Call free = new Call();
        private long address;
        private long size;
        private String tag = "";

        boolean isLive() {
            return free.number == 0;
        }

        Throwable origin() {
            return allocation.site(ByteSize.format(size) + " (" + tag + ") allocated here", null);
        }
    }

    /** An allocation or a free. Each kind is numbered from 1, and 0 is one that has not happened. */
    private static final class Call {
        private long number;
        private String thread = "";
        private @Nullable Throwable trace;

        void note(long newNumber, Throwable newTrace) {
            number = newNumber;
            thread = Thread.currentThread().getName();
            trace = newTrace;
        }

        Throwable site(String what, @Nullable Throwable earlier) {
            Throwable site = new Site(what + ", on thread " + thread, earlier);
            if (trace != null) {
                site.setStackTrace(trace.getStackTrace());
            }
            return site;
        }
    }

    /** A stack trace with a caption. */
    private static final class Site extends Throwable {
        private static final long serialVersionUID = 1L;

        Site(String caption, @Nullable Throwable earlier) {
            super(caption, earlier);
        }

        /** It is given the trace of an earlier moment. */
        @Override
        public Throwable fillInStackTrace() {
            return this;
        }

        @Override
        public String toString() {
            return getMessage();
        }
    }
}
