package io.lazyfree.internal.spilling;

/** One try to allocate has failed. Unlike the report it costs next to nothing, and it never reaches a user. */
public class NoRoom extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final long neededBytes;
    private final boolean injected;

    /** Takes how much must be freed at least, or 0 if no amount would help, and whether a test asked for this. */
    public NoRoom(long neededBytes, boolean injected) {
        super(null, null, false, false);
        this.neededBytes = neededBytes;
        this.injected = injected;
    }

    /** {@return how much must be freed at least, or 0 if no amount would help} */
    public long neededBytes() {
        return neededBytes;
    }

    /** {@return whether a test asked for this failure} */
    public boolean isInjected() {
        return injected;
    }
}
