package io.lazyfree;

/** Thrown when the CUDA driver is missing, or one of its calls fails. */
public final class GpuDriverException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final int code;
    private final String name;
    private final boolean fatal;

    /** Called from native code. */
    GpuDriverException(String message, int code, String name, boolean fatal) {
        super(message);
        this.code = code;
        this.name = name;
        this.fatal = fatal;
    }

    /** {@return the driver's {@code CUresult}} */
    public int code() {
        return code;
    }

    /** {@return the driver's name for the code, such as {@code CUDA_ERROR_ILLEGAL_ADDRESS}} */
    public String name() {
        return name;
    }

    /**
     * {@return whether the pool's CUDA context is beyond repair} After a kernel fault, the process must restart. After
     * a device reset, a new pool works.
     */
    public boolean isFatal() {
        return fatal;
    }
}
