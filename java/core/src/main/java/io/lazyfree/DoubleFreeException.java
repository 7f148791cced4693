package io.lazyfree;

/** An address was freed that is already free. Nothing has changed. */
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
