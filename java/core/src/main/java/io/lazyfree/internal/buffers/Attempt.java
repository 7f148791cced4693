package io.lazyfree.internal.buffers;

/** One call of the native pool for a request, with no spilling and no waiting. */
interface Attempt {
    /** Returns a number that is not negative, or else the bits of a {@link NoRoom}. */
    long make(boolean overflows);
}
