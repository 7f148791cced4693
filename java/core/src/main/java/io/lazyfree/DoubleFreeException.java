package io.lazyfree;

/**
 * Thrown when an address is freed that is already free. The call has changed nothing.
 *
 * <p>With a strategy other than {@link AllocationStrategy#POOL}, a second free throws {@link InvalidPointerException}
 * instead once 4,096 other blocks have been freed. So does a second free of managed or pinned memory that has gone back
 * to the driver.
 */
public final class DoubleFreeException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final long address;

    /** Called from native code. */
    DoubleFreeException(String message, long address) {
        super(message);
        this.address = address;
    }

    /** {@return the address that was refused} */
    public long address() {
        return address;
    }
}
