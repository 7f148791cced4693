package io.lazyfree;

/** Thrown when an address is not that of a live block of the pool. The call has changed nothing. */
public final class InvalidPointerException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final long address;

    /** Called from native code. */
    InvalidPointerException(String message, long address) {
        super(message);
        this.address = address;
    }

    /** {@return the address that was refused} */
    public long address() {
        return address;
    }
}
