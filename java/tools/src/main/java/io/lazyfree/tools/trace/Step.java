package io.lazyfree.tools.trace;

import io.lazyfree.tools.trace.TraceRow.Action;

/**
 * One call to make on a pool. Unlike a row of a trace, it is known to make sense.
 *
 * @param line the row that it comes from
 * @param time microseconds since the first row, never less than the step before
 * @param action what to do
 * @param slot a small number that names the block while it is live; failures are numbered apart, in order
 * @param pointer where the block lay in the recorded process
 * @param size the bytes of the block
 * @param stream 0 for the default stream; the others are numbered from 1
 * @param tag an index into {@link Trace#tags()}, where 0 is untagged
 * @param resizes whether it is half of a growable buffer's resizing, which frees the old size and allocates the new
 */
public record Step(long line, long time, Action action, int slot, long pointer, long size, int stream, int tag,
        boolean resizes) {
    /** A call that concerns no block. */
    static Step onPool(long line, long time, Action action) {
        return new Step(line, time, action, 0, 0, 0, 0, 0, false);
    }
}
