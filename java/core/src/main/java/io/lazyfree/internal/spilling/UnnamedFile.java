package io.lazyfree.internal.spilling;

import java.io.IOException;

/**
 * A file that is in no directory, and that is gone when it is closed or collected, or the process ends in any way.
 * Threads may read and write it at once, and an interrupt does nothing to it.
 */
public interface UnnamedFile {
    /** Writes the start of an array. */
    void write(long position, byte[] bytes, int length) throws IOException;

    /** Fills the start of an array. */
    void read(long position, byte[] bytes, int length) throws IOException;

    /** Gives the space of a range back to the file system, if that can take it. */
    void discard(long position, long length);

    /** Likewise for all that follows a length. */
    void truncate(long length);

    /** No other call may be in progress, or follow. */
    void close();
}
