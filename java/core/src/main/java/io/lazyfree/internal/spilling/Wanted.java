package io.lazyfree.internal.spilling;

/**
 * A request that may have to be tried again or reported, as native code takes it.
 *
 * @param bytes the size
 * @param stream the stream's token
 * @param tag the tag's number, and any flags
 */
public record Wanted(long bytes, long stream, int tag) {}
