package io.lazyfree;

import io.lazyfree.internal.spilling.NoRoom;

/**
 * Why one attempt to allocate found no room. Unlike the full report, it costs nothing to make.
 *
 * @param bits the negative number that {@link NativePool#allocate} gives in place of an address
 */
record Shortage(long bits) {
    static Shortage of(NoRoom refusal) {
        long needed = Math.min(refusal.neededBytes(), Long.MAX_VALUE >> 2);
        return new Shortage(Long.MIN_VALUE | needed << 2 | (refusal.isInjected() ? Native.INJECTED : 0));
    }

    /** {@return how much must be freed at least, or 0 if no amount would help} */
    long neededBytes() {
        return (bits & Long.MAX_VALUE) >> 2;
    }

    boolean isInjected() {
        return (bits & Native.INJECTED) != 0;
    }

    NoRoom refusal() {
        return new NoRoom(neededBytes(), isInjected());
    }
}
