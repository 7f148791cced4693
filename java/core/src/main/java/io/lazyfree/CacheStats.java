package io.lazyfree;

import io.lazyfree.internal.jni.Figures;

/** The counters of a {@link LazyFreeCache} at one moment. */
public final class CacheStats {
    private final Figures figures;

    CacheStats(Figures figures) {
        this.figures = figures;
    }

    /** {@return the number of calls of {@link LazyFreeCache#takeExact} that found a block} */
    public long exactHits() {
        return figures.get("exactHits");
    }

    /** {@return the number of calls of {@link LazyFreeCache#takeAtLeast} that found a block} */
    public long minSizeHits() {
        return figures.get("minSizeHits");
    }

    /** {@return the number of calls of either method that found no block} */
    public long misses() {
        return figures.get("misses");
    }

    /** {@return the number of blocks given to the releaser} */
    public long evictions() {
        return figures.get("evictions");
    }

    /** {@return the bytes in the cache} */
    public long bytesHeld() {
        return figures.get("bytesHeld");
    }

    /** {@return the number of blocks in the cache} */
    public long pointersHeld() {
        return figures.get("pointersHeld");
    }

    /** {@return the number of additions refused because the address was already there} */
    public long doubleFrees() {
        return figures.get("doubleFrees");
    }

    @Override
    public String toString() {
        return "CacheStats[" + figures + "]";
    }
}
