package io.lazyfree.tools.trace;

import io.lazyfree.tools.trace.TraceRow.Action;

/**
 * One call to make on a pool. Unlike a row of a trace, it is known to make sense.
 *
 * @param line the row that it comes from
 * @param action what to do
 * @param slot a small number that names the block while it is live; unused in a failure
 * @param size the bytes of the block, above 0
 * @param stream 0 for the default stream; the others are numbered from 1
 */
public record Step(long line, Action action, int slot, long size, int stream) {}
