package io.lazyfree.tasks;

import io.lazyfree.AllocationTag;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import io.lazyfree.tasks.FreeRanges.Range;
import org.jspecify.annotations.Nullable;

/** Where one buffer of a store is. The lock of the {@link Catalog} guards it, or else the thread that is moving it. */
final class Entry {
    final long size;
    final GpuStream stream;
    final AllocationTag tag;
    /** What it counts against while it is on the device. */
    final Account account;

    /** Null before it is filed and once it is closed. */
    @Nullable Place place;
    boolean moving;
    /** The threads that are finding room on the device for it. */
    int wanted;

    /** One copy of the bytes. */
    sealed interface Place {}

    /** The block refers to the listener only weakly. */
    record OnDevice(DeviceBuffer buffer, Block block, Runnable onLastView) implements Place {}

    record OnHost(DeviceBuffer buffer) implements Place {}

    /** The checksum stays in memory, so that no other bytes can pass for these. */
    record OnDisk(SpillFile file, Range range, int checksum) implements Place {}

    Entry(DeviceBuffer buffer, Account account) {
        this.size = buffer.size();
        this.stream = buffer.stream();
        this.tag = buffer.tag();
        this.account = account;
    }

    static IllegalStateException closed() {
        return new IllegalStateException("the spillable buffer is closed");
    }
}
