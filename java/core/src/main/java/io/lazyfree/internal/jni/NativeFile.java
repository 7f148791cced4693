package io.lazyfree.internal.jni;

import java.io.IOException;
import java.lang.ref.Reference;
import java.nio.file.Path;

/**
 * A file that is in no directory, and that is gone when it is closed or collected, or the process ends in any way.
 * Threads may read and write it at once, and an interrupt does nothing to it.
 *
 * <p>As in {@link NativePool}, a reachability fence follows every call.
 */
public final class NativeFile {
    private final long handle;
    private final Reference<?> cleanup;

    public NativeFile(Path directory) throws IOException {
        handle = Native.fileCreate(directory.toFile().getPath());
        cleanup = NativeCleaner.dispose(this, NativeCleaner.Kind.FILE, handle);
    }

    /** Writes the start of an array. */
    public void write(long position, byte[] bytes, int length) throws IOException {
        Native.fileWrite(handle, position, bytes, length);
        Reference.reachabilityFence(this);
    }

    /** Fills the start of an array. */
    public void read(long position, byte[] bytes, int length) throws IOException {
        Native.fileRead(handle, position, bytes, length);
        Reference.reachabilityFence(this);
    }

    /** Gives the space of a range back to the file system, if that can take it. */
    public void discard(long position, long length) {
        Native.fileDiscard(handle, position, length);
        Reference.reachabilityFence(this);
    }

    /** Likewise for all that follows a length. */
    public void truncate(long length) {
        Native.fileTruncate(handle, length);
        Reference.reachabilityFence(this);
    }

    /** No other call may be in progress, or follow. */
    public void close() {
        if (NativeCleaner.revoke(cleanup)) {
            Native.fileClose(handle);
        }
        Reference.reachabilityFence(this);
    }
}
