package io.lazyfree;

import io.lazyfree.internal.jni.NativeCleaner;
import io.lazyfree.internal.spilling.UnnamedFile;
import java.io.IOException;
import java.lang.ref.Reference;
import java.nio.file.Path;

/** The only class that knows a file's handle. As in {@link NativePool}, a reachability fence follows every call. */
final class NativeFile implements UnnamedFile {
    private final long handle;
    private final Reference<?> will;

    NativeFile(Path directory) throws IOException {
        handle = Native.fileCreate(directory.toFile().getPath());
        will = NativeCleaner.dispose(this, NativeCleaner.Kind.FILE, handle);
    }

    @Override
    public void write(long position, byte[] bytes, int length) throws IOException {
        Native.fileWrite(handle, position, bytes, length);
        Reference.reachabilityFence(this);
    }

    @Override
    public void read(long position, byte[] bytes, int length) throws IOException {
        Native.fileRead(handle, position, bytes, length);
        Reference.reachabilityFence(this);
    }

    @Override
    public void discard(long position, long length) {
        Native.fileDiscard(handle, position, length);
        Reference.reachabilityFence(this);
    }

    @Override
    public void truncate(long length) {
        Native.fileTruncate(handle, length);
        Reference.reachabilityFence(this);
    }

    @Override
    public void close() {
        if (NativeCleaner.revoke(will)) {
            Native.fileClose(handle);
        }
        Reference.reachabilityFence(this);
    }
}
