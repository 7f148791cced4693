package io.lazyfree;

import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativeCleaner;
import java.lang.ref.Reference;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Remembers freed blocks by size, for an engine that allocates for itself. It is thread-safe.
 *
 * <p>The cache knows nothing of devices or streams, so the engine must order a block's reuse behind the work queued on
 * it. When sizes vary the cache reuses little, and a {@link GpuPool} is the better choice. Every call throws
 * {@link IllegalStateException} once the cache is closed.
 */
public final class LazyFreeCache implements AutoCloseable {
    /**
     * A block of memory.
     *
     * @param address where it starts
     * @param size its length in bytes
     */
    public record Block(long address, long size) {}

    /** Frees the blocks that the cache gives up. */
    @FunctionalInterface
    public interface Releaser {
        /**
         * Frees a block, which has already left the cache. No lock is held, so it may call the cache.
         * If it throws, the block is not offered again, and the exception reaches the cache's caller.
         *
         * @param address where the block starts
         * @param size its length in bytes
         */
        void release(long address, long size);
    }

    /** Valid for as long as this object is reachable; see {@link Native}. */
    private final long handle;
    private final Releaser releaser;

    private LazyFreeCache(long handle, Releaser releaser) {
        this.handle = handle;
        this.releaser = releaser;
        NativeCleaner.dispose(this, NativeCleaner.Kind.CACHE, handle);
    }

    /**
     * Creates an empty cache.
     *
     * @param maxBytes the budget, above which the longest-idle blocks are released
     * @param releaser frees a block, for example with {@code cudaFree}
     * @return a cache, which the caller closes
     */
    public static LazyFreeCache create(long maxBytes, Releaser releaser) {
        Objects.requireNonNull(releaser, "releaser");
        Native.load();
        return new LazyFreeCache(Native.cacheCreate(Arguments.requireSize(maxBytes, "the budget")), releaser);
    }

    /**
     * Remembers a freed block, and releases others if that takes the cache over its budget. A block
     * larger than the whole budget is released at once.
     *
     * @param address where it starts; 0 is ignored
     * @param size its length in bytes
     * @throws DoubleFreeException if the address is in the cache, under any size
     */
    public void add(long address, long size) {
        if (Native.cacheAdd(handle, address, Arguments.requireSize(size, "the size"))) {
            release(true, Long.MAX_VALUE, Long.MAX_VALUE);
        }
        Reference.reachabilityFence(this);
    }

    /**
     * Takes the most recently added block of exactly this size, in constant time.
     *
     * @param size the length in bytes
     * @return its address, or 0
     */
    public long takeExact(long size) {
        long address = Native.cacheTakeExact(handle, Arguments.requireSize(size, "the size"));
        Reference.reachabilityFence(this);
        return address;
    }

    /**
     * Takes the smallest block that fits, in time logarithmic in the number of sizes.
     *
     * @param size the least length in bytes
     * @return the block, or null
     */
    @SuppressWarnings("exports") // Callers do not need JSpecify.
    public @Nullable Block takeAtLeast(long size) {
        long[] found = new long[1];
        long address = Native.cacheTakeAtLeast(handle, Arguments.requireSize(size, "the size"), found);
        Reference.reachabilityFence(this);
        return address == 0 ? null : new Block(address, found[0]);
    }

    /**
     * Forgets a block without releasing it.
     *
     * @param address where it starts
     * @return whether it was in the cache
     */
    public boolean remove(long address) {
        boolean removed = Native.cacheRemove(handle, address, Native.ANY_SIZE);
        Reference.reachabilityFence(this);
        return removed;
    }

    /**
     * Forgets a block without releasing it, but only if it has this size.
     *
     * @param address where it starts
     * @param size its length in bytes
     * @return whether it was in the cache with that size
     */
    public boolean remove(long address, long size) {
        boolean removed = Native.cacheRemove(handle, address, Arguments.requireSize(size, "the size"));
        Reference.reachabilityFence(this);
        return removed;
    }

    /**
     * Releases the longest-idle blocks.
     *
     * @param bytes how much to release at least, if there is that much
     * @return the bytes released
     */
    public long evict(long bytes) {
        return release(false, Arguments.requireSize(bytes, "the size"), stats().pointersHeld());
    }

    /**
     * Releases every block.
     *
     * @return the bytes released
     */
    public long clear() {
        return evict(Long.MAX_VALUE);
    }

    /** Takes blocks out one at a time, so that none is lost if the releaser throws. */
    private long release(boolean onlyExcess, long bytes, long blocks) {
        long[] size = new long[1];
        long released = 0;
        for (long count = 0; released < bytes && count < blocks; count++) {
            long address = Native.cacheEvict(handle, onlyExcess, size);
            Reference.reachabilityFence(this);
            if (address == 0) {
                break;
            }
            released += size[0];
            releaser.release(address, size[0]);
        }
        return released;
    }

    /** {@return the blocks in the cache, longest idle first} */
    public List<Block> blocks() {
        long[] numbers = Native.cacheBlocks(handle);
        Reference.reachabilityFence(this);
        List<Block> blocks = new ArrayList<>();
        for (Figures row : Figures.rows("Block", numbers)) {
            blocks.add(new Block(row.get("address"), row.get("size")));
        }
        return blocks;
    }

    /** {@return the counters now} */
    public CacheStats stats() {
        long[] numbers = Native.cacheStats(handle);
        Reference.reachabilityFence(this);
        return new CacheStats(new Figures("CacheStats", numbers));
    }

    /** Releases every block, even if the releaser throws for some. Calling {@code close()} again does nothing. */
    @Override
    public void close() {
        Native.cacheClose(handle);
        RuntimeException first = null;
        while (true) {
            try {
                release(false, Long.MAX_VALUE, Long.MAX_VALUE);
                break;
            } catch (RuntimeException e) {
                if (first == null) {
                    first = e;
                } else if (first != e) {
                    first.addSuppressed(e);
                }
            }
        }
        if (first != null) {
            throw first;
        }
    }
}
