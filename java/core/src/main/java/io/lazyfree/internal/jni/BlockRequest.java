package io.lazyfree.internal.jni;

/**
 * A request that may have to be tried again or reported, as native code takes it.
 *
 * @param bytes the size
 * @param stream the stream's token
 * @param tag the tag's number, and any flags
 */
public record BlockRequest(long bytes, long stream, int tag) {}
