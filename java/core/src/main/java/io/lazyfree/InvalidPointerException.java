package io.lazyfree;

/** An address is not that of a live block of this pool. Nothing has changed. */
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
