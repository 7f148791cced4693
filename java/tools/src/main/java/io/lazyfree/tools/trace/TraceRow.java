package io.lazyfree.tools.trace;

/**
 * One event of an allocation trace, as it was recorded.
 *
 * @param line where it is in the file, counted from 1, or {@link #EARLIER}
 * @param thread who made the call, or 0 if the trace does not say
 * @param time microseconds since midnight or since 1970, or {@link #NO_TIME} or {@link #BAD_TIME}
 * @param action what happened
 * @param pointer the address in the recorded process; it names a block, and nothing else
 * @param size the bytes, never negative; that of a free is only what the caller claimed
 * @param stream the handle in the recorded process, which must never reach a driver
 * @param tag who an allocation is for, or empty
 */
public record TraceRow(long line, long thread, long time, Action action, long pointer, long size, long stream,
        String tag) {
    /** The line of a block that the file has no row for, since it was live before the history began. */
    public static final long EARLIER = 0;
    static final long NO_TIME = -1;
    static final long BAD_TIME = -2;

    public enum Action { ALLOCATE, FREE, FAILURE, TRIM, TICK, SLEEP, WAKE }
}
