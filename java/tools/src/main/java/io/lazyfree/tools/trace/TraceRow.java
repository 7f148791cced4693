package io.lazyfree.tools.trace;

/**
 * One event of an allocation trace, as it was recorded.
 *
 * @param line where it is in the file, counted from 1
 * @param thread who made the call, or 0 if the trace does not say
 * @param action what happened
 * @param pointer the address in the recorded process; it names a block, and nothing else
 * @param size the bytes, never negative; that of a free is only what the caller claimed
 * @param stream the handle in the recorded process, which must never reach a driver
 */
public record TraceRow(long line, long thread, Action action, long pointer, long size, long stream) {
    public enum Action { ALLOCATE, FREE, FAILURE }
}
