package io.lazyfree.internal.replaying;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativePool;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** A recorded pool at the moment when a request failed, in which that request can be made again. */
public final class Scene {
    private static final long PAGE = -1;

    private final long deviceBytes;
    private final long takenByOthers;
    /** Four numbers for each page and block: address, size, stream, and the tag's id or {@link #PAGE}. */
    private long[] parts = new long[64];
    private int length;

    public Scene(long deviceTotalBytes, long takenByOthersBytes) {
        deviceBytes = deviceTotalBytes;
        takenByOthers = Math.max(0, takenByOthersBytes);
    }

    public void page(long address, long size) {
        add(address, size, 0, PAGE);
    }

    /** Of two blocks that overlap, the first counts. */
    public void block(long address, long size, long streamHandle, @Nullable AllocationTag tag) {
        add(address, size, streamHandle, tag == null ? 0 : Facades.unwrap(tag).id());
    }

    private void add(long... part) {
        if (length == parts.length) {
            parts = Arrays.copyOf(parts, 2 * length);
        }
        System.arraycopy(part, 0, parts, length, part.length);
        length += part.length;
    }

    /**
     * Makes the request of a new simulated pool that is laid out like this. It logs and records nothing.
     *
     * @return null if it finds room
     * @throws IllegalArgumentException if no pool with these options can be laid out so
     */
    public @Nullable GpuOutOfMemoryException retry(GpuPoolBuilder options, long size, long streamHandle) {
        long[] all = Arrays.copyOf(parts, length);
        String settings = NativePool.encode(Facades.unwrap(options));
        Native.load();
        return (GpuOutOfMemoryException) Native.reenact(settings, deviceBytes, takenByOthers, all, size, streamHandle);
    }
}
