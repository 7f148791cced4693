package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.spill.FreeRanges.Range;
import io.lazyfree.internal.tasks.Account;
import org.jspecify.annotations.Nullable;

/** Where one buffer of a store is. The lock of the {@link Catalog} guards it, or else the thread that is moving it. */
public final class Entry {
    final long size;
    final StreamRef stream;
    final Tag tag;
    /** What it counts against while it is on the device. */
    final Account account;

    /** Null while it is away. */
    volatile @Nullable OnDevice home;
    /** The same bytes off the device. It stays when the buffer comes back only to be read. */
    @Nullable Copy copy;
    /** Its place in the order of use, among the entries of all stores. */
    volatile long lastUse;
    /** What it adds to its account's spillable bytes. */
    long spillableBytes;
    boolean closed;
    boolean moving;
    /** The threads that are finding room on the device for it. */
    int wanted;

    /** The block refers to the listener only weakly. */
    record OnDevice(View buffer, Runnable onLastView) {}

    sealed interface Copy {}

    record OnHost(View buffer) implements Copy {}

    /** There is a checksum for each sector. They stay in memory, so that no other bytes can pass for these. */
    record OnDisk(SpillFile file, Range range, int[] checksums) implements Copy {}

    Entry(View buffer, Account account) {
        this.size = buffer.size();
        this.stream = buffer.stream();
        this.tag = buffer.tag();
        this.account = account;
    }

    public long size() {
        return size;
    }

    /** Whether it is on the device, and has a view besides the store's own. It needs no lock. */
    boolean isAcquired() {
        OnDevice now = home;
        return now != null && now.buffer().blockViews() > 1;
    }

    public static IllegalStateException closed() {
        return new IllegalStateException("the spillable buffer is closed");
    }
}
