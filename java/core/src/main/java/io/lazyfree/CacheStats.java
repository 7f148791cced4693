package io.lazyfree;

/** The counters of a {@link LazyFreeCache} at one moment. */
public final class CacheStats {
    private final long[] numbers;

    CacheStats(long[] numbers) {
        this.numbers = numbers;
    }

    /** {@return the number of exact lookups that found a block} */
    public long exactHits() {
        return numbers[0];
    }

    /** {@return the number of min-size lookups that found a block} */
    public long minSizeHits() {
        return numbers[1];
    }

    /** {@return the number of lookups of either kind that found none} */
    public long misses() {
        return numbers[2];
    }

    /** {@return the number of blocks given to the releaser} */
    public long evictions() {
        return numbers[3];
    }

    /** {@return the bytes in the cache} */
    public long bytesHeld() {
        return numbers[4];
    }

    /** {@return the number of blocks in the cache} */
    public long pointersHeld() {
        return numbers[5];
    }

    /** {@return the number of additions refused because the address was already there} */
    public long doubleFrees() {
        return numbers[6];
    }

    @Override
    public String toString() {
        return "CacheStats[exactHits=" + exactHits() + ", minSizeHits=" + minSizeHits()
                + ", misses=" + misses() + ", evictions=" + evictions()
                + ", bytesHeld=" + bytesHeld() + ", pointersHeld=" + pointersHeld()
                + ", doubleFrees=" + doubleFrees() + "]";
    }
}
