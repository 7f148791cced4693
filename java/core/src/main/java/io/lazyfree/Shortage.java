package io.lazyfree;

/**
 * Why one attempt to allocate found no room. Unlike the full report, it costs nothing to make.
 *
 * @param bits the negative number that {@link NativePool#allocate} gives in place of an address
 */
record Shortage(long bits) {
    /** {@return how much must be freed at least, or 0 if no amount would help} */
    long neededBytes() {
        return (bits & Long.MAX_VALUE) >> 2;
    }

    boolean isInjected() {
        return (bits & Native.INJECTED) != 0;
    }
}
