package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Copies;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.spill.Catalog.Access;
import io.lazyfree.internal.spill.Entry.Copy;
import io.lazyfree.internal.spill.Entry.OnDevice;
import io.lazyfree.internal.spill.Entry.OnDisk;
import io.lazyfree.internal.spill.Entry.OnHost;
import io.lazyfree.internal.tasks.Account;
import io.lazyfree.internal.tasks.PoolTasks;
import java.io.UncheckedIOException;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** Moves a store's buffers between the device, the host and the disk. A move that fails changes nothing. */
public final class Store {
    final Catalog catalog = new Catalog();

    private final BufferPool pool;
    private final PoolTasks tasks;
    private final SpillFiles files;
    private final HostMemory host;
    private final PoolStores.Member member;

    public Store(PoolStores stores, long hostBytes, Path directory) {
        this.pool = stores.pool();
        this.tasks = PoolTasks.of(pool);
        pool.open();
        this.files = new SpillFiles(directory);
        this.host = new HostMemory(pool, hostBytes);
        this.member = stores.add(this, host);
    }

    public long hostBytes() {
        return host.used();
    }

    public long diskBytes() {
        return files.used();
    }

    public Entry add(View buffer) {
        if (buffer.pool() != pool) {
            throw new IllegalArgumentException("the buffer is not of this store's pool");
        }
        catalog.requireOpen();
        pool.open();
        buffer.requireOpen();
        if (buffer.size() > 0) {
            return file(buffer, buffer);
        }
        // An empty buffer is never moved, so an empty slice would keep its whole block on the device.
        try (buffer) {
            return file(pool.buffer(0, StreamRef.DEFAULT, buffer.tag()), buffer);
        }
    }

    /** Takes a buffer over, to stand for the one that was added. */
    private Entry file(View buffer, View added) {
        Entry entry = new Entry(added, tasks.accountOf(buffer));
        OnDevice home = follow(entry, buffer, View::takeOver);
        if (!catalog.add(entry, home)) {
            free(home);
            catalog.requireOpen();
        }
        // In this order, or a waiting request would find memory that no task holds and nobody can spill.
        tasks.handOver(home.buffer());
        tasks.hint(entry.account);
        return entry;
    }

    /** Makes the store's own view of a block, and listens for the moment when that is the only one. */
    private OnDevice follow(Entry entry, View buffer, UnaryOperator<View> ownView) {
        Runnable onLastView = () -> {
            if (catalog.touch(entry)) {
                tasks.hint(entry.account);
            }
        };
        if (!buffer.enterStore(onLastView)) {
            throw new IllegalArgumentException("the buffer's block is in a spill store already");
        }
        try {
            return new OnDevice(ownView.apply(buffer), onLastView);
        } catch (RuntimeException e) {
            buffer.leaveStore();
            throw e;
        }
    }

    /** Without a stream, it is the entry's own. */
    public View acquire(Entry entry, @Nullable StreamRef named, boolean readOnly) {
        pool.open();
        // An unregistered stream may be gone, so its handle is used only when the caller has just named it.
        boolean anywhere = named == null && entry.stream.isRaw();
        StreamRef stream = named != null ? named : entry.stream.isClosed() ? StreamRef.DEFAULT : entry.stream;
        View view = tasks.acquire(entry.account, entry.size, anywhere ? StreamRef.DEFAULT : stream, entry.tag,
                entry::isAcquired, room -> tryAcquire(entry, stream, readOnly, room));
        try {
            if (anywhere) {
                view.awaitUses();
                view.useAnywhere();
            } else {
                view.followUses(stream);
                if (stream != StreamRef.DEFAULT) {
                    // A graph that is being captured there holds the block from now on.
                    view.useOn(stream);
                }
            }
            return view;
        } catch (Throwable e) {
            view.close();
            throw e;
        } finally {
            // Its host memory goes once it is collected.
            Reference.reachabilityFence(this);
        }
    }

    private View tryAcquire(Entry entry, StreamRef stream, boolean readOnly, Supplier<View> room) {
        Access access = catalog.accessOrWant(entry, stream, readOnly, !pool.handlers().isInHandler());
        if (access != null) {
            return open(access);
        }
        try (View target = room.get()) {
            access = catalog.claim(entry, stream, readOnly);
            if (access != null) {
                return open(access);
            }
            whileClaimed(entry, () -> restore(entry, target, readOnly));
            // Until the target closes, it is the holder that keeps the buffer from being spilled again.
            return target.acquired(stream, readOnly);
        } finally {
            catalog.stopWanting(entry);
        }
    }

    private View open(Access access) {
        free(access.outdated());
        return access.view();
    }

    private void restore(Entry entry, View target, boolean keepCopy) {
        try {
            readCopy(entry, 0, Target.of(target));
        } catch (IllegalStateException e) {
            throw isHeldUpByCapture() && tasks.isInTask() ? new NoRoom(entry.size, false).after(e) : e;
        }
        entry.home = follow(entry, target, View::stored);
        if (!keepCopy) {
            replaceCopy(entry, null);
        }
    }

    /** Whether a refused copy may be put down to another thread's capture, which forbids the use of some streams. */
    private boolean isHeldUpByCapture() {
        return !pool.isClosed() && pool.isCapturedBesides(Thread.currentThread().getId());
    }

    /** Copies a range from wherever the buffer is, and leaves it there. */
    public void read(Entry entry, long offset, Target target) {
        pool.open();
        Copies.requireRange(entry.size, offset, target.size());
        Access access = catalog.claim(entry, StreamRef.DEFAULT, true);
        if (access == null) {
            whileClaimed(entry, () -> readCopy(entry, offset, target));
        } else {
            try (View whole = access.view(); View range = whole.slice(offset, target.size())) {
                whole.awaitUses();
                target.copyFrom(range);
            }
        }
        Reference.reachabilityFence(this);
    }

    private void readCopy(Entry entry, long offset, Target target) {
        if (entry.copy instanceof OnHost onHost) {
            try (View range = onHost.buffer().slice(offset, target.size())) {
                target.copyFrom(range);
            }
        } else {
            files.read((OnDisk) Objects.requireNonNull(entry.copy), offset, target);
        }
        tasks.countMoved(entry.account, 0, target.size());
    }

    /** Whether an entry could leave the device with no write to a file. It is only a guess without a claim. */
    boolean needsNoFile(Entry entry) {
        return entry.copy != null || host.hasRoom(entry.size);
    }

    /** Returns the bytes freed, which are none if the entry cannot be moved now. */
    long evict(Entry entry) {
        if (!catalog.claimOnDevice(entry)) {
            return 0;
        }
        OnDevice home = Objects.requireNonNull(entry.home);
        try {
            whileClaimed(entry, () -> {
                if (entry.copy == null) {
                    entry.copy = copyOut(home.buffer());
                    tasks.countMoved(entry.account, entry.size, 0);
                }
                entry.home = null;
                free(home);
            });
        } catch (IllegalStateException e) {
            if (!isHeldUpByCapture()) {
                throw e;
            }
            return 0;
        }
        return Account.occupied(home.buffer().blockSize());
    }

    private Copy copyOut(View buffer) {
        View copy = roomOnHost(buffer.size());
        if (copy == null) {
            buffer.awaitUses();
            return write(buffer);
        }
        try {
            queueCopy(buffer, copy);
            return new OnHost(copy);
        } catch (Throwable e) {
            host.giveBack(copy);
            throw e;
        }
    }

    /** If the disk is full, the copies of buffers that are on the device too make room, if they are enough. */
    private OnDisk write(View source) {
        try {
            return files.write(source);
        } catch (UncheckedIOException e) {
            List<Copy> spares = catalog.takeSpareCopiesOnDisk(source.size());
            if (spares.isEmpty()) {
                throw e;
            }
            spares.forEach(this::free);
            return files.write(source);
        }
    }

    /**
     * Nobody waits for the copy: the reuse of the block and any reading of the copy are ordered behind it. So the next
     * spill is prepared meanwhile, and the link stays busy.
     */
    private static void queueCopy(View buffer, View copy) {
        StreamRef own = buffer.stream();
        if (own == StreamRef.DEFAULT || own.isRaw() || own.isClosed()) {
            queueCopy(buffer, copy, StreamRef.DEFAULT);
            return;
        }
        try {
            queueCopy(buffer, copy, own);
        } catch (IllegalStateException | IllegalArgumentException e) {
            // The stream's owner, who knows nothing of this spill, may just have ended its registration.
            queueCopy(buffer, copy, StreamRef.DEFAULT);
        }
    }

    private static void queueCopy(View buffer, View copy, StreamRef stream) {
        buffer.followUses(stream);
        // This throws if a capture that has just begun took the copy in, which then moves nothing.
        Copies.between(copy, buffer, stream).isDone();
    }

    /** Null if the buffer must go straight to disk. */
    private @Nullable View roomOnHost(long bytes) {
        while (host.couldHold(bytes)) {
            View room = host.take(bytes);
            if (room != null || !makeRoomOnHost()) {
                return room;
            }
        }
        return null;
    }

    /** A copy that is not the only one goes first, since that costs nothing now. */
    private boolean makeRoomOnHost() {
        Copy spare = catalog.takeSpareCopyOnHost();
        free(spare);
        Entry victim = spare == null ? catalog.claimOnHost() : null;
        if (victim != null) {
            whileClaimed(victim, () -> replaceCopy(victim, write(((OnHost) victim.copy).buffer())));
        }
        return spare != null || victim != null;
    }

    /** Works on an entry that the caller has claimed, and ends the claim whatever happens. */
    private void whileClaimed(Entry entry, Runnable work) {
        try {
            work.run();
        } finally {
            catalog.finishMove(entry);
        }
    }

    private void replaceCopy(Entry entry, @Nullable Copy copy) {
        Copy old = entry.copy;
        entry.copy = copy;
        free(old);
    }

    private static void free(OnDevice home) {
        home.buffer().leaveStore();
        home.buffer().close();
    }

    private void free(@Nullable Copy copy) {
        if (copy instanceof OnHost onHost) {
            host.giveBack(onHost.buffer());
        } else if (copy instanceof OnDisk onDisk) {
            files.delete(onDisk);
        }
    }

    public void remove(Entry entry) {
        if (catalog.remove(entry)) {
            OnDevice home = entry.home;
            entry.home = null;
            try {
                replaceCopy(entry, null);
            } finally {
                if (home != null) {
                    free(home);
                }
            }
        }
    }

    public void close() {
        List<Entry> entries = catalog.close();
        if (entries == null) {
            return;
        }
        member.leave();
        RuntimeException failure = null;
        for (Entry entry : entries) {
            try {
                remove(entry);
            } catch (RuntimeException e) {
                failure = failure == null ? e : failure;
            }
        }
        host.close();
        if (failure != null) {
            throw failure;
        }
    }
}
