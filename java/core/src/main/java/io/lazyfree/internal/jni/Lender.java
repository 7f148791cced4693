package io.lazyfree.internal.jni;

/** A pool as lent to native code, which calls these methods from any thread and refers to this object weakly. */
public interface Lender {
    /** In a shortage that {@link #recover} returns: the request is a task's, so the caller records no failure. */
    long LEFT_TO_TASK = 1;

    /**
     * Returns an address, or the bits of the last shortage.
     *
     * @param growable 0, or the address of the buffer that the bytes are for
     * @param size the size that this buffer is to have
     */
    long recover(long bytes, long stream, long tag, long growable, long size, long shortage);

    /** Passes a sleep or a wake to {@link Native#runGuarded}, inside the pool's guard. */
    long guarded(long work);

    /** Follows a failure that native code has recorded, before its caller hears of it. */
    long failed(long bytes, long shortage);

    long addHandler(long number);

    long removeHandler(long number);
}
