package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.NativeCleaner;
import io.lazyfree.internal.jni.NativePool;
import io.lazyfree.internal.jni.NativeTransfers;
import io.lazyfree.internal.observe.Warnings;
import java.lang.invoke.VarHandle;
import java.lang.ref.WeakReference;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Notices when a pool's buffers and host views are collected.
 *
 * <p>A {@code Cleaner} takes a shared lock to add an object and again to remove it. Here each is a plain store.
 * Entries fill small arrays, which are new enough that the collector's write barrier has nothing to do, and which go
 * when their last entry has. {@link NativeCleaner} runs an entry whose object is collected before then.
 */
final class LeakDetector {
    /** Threads share these by their ids, so that none has state of its own to leave behind. A power of two. */
    private static final int STRIPES = 64;
    private static final int SLOTS = 64;
    /** A sweep runs users' code, which might be waiting for the thread that wants the next one. */
    private static final long TIMEOUT_SECONDS = 2;

    /** Those that have had an entry, until their pool is collected. An entry runs only if it is reachable. */
    private static final Set<Farewell> IN_USE = ConcurrentHashMap.newKeySet();

    /** These outlast the pool by one sweep, which frees what a spill store had, and the leaks that are to be freed. */
    final NativePool core;
    final NativeTransfers transfers;
    final boolean freesLeaks;

    private final Stripe[] stripes = new Stripe[STRIPES];
    /** Weak, since a pool's spill handlers may refer to its buffers. */
    private final WeakReference<BufferPool> pool;
    private final AtomicBoolean started = new AtomicBoolean();
    private final ReentrantLock sweeping = new ReentrantLock();

    LeakDetector(BufferPool pool, NativePool core, NativeTransfers transfers, boolean freesLeaks) {
        this.core = core;
        this.transfers = transfers;
        this.freesLeaks = freesLeaks;
        this.pool = new WeakReference<>(pool);
        for (int i = 0; i < STRIPES; i++) {
            stripes[i] = new Stripe();
        }
    }

    /** What is to be done if an object is collected. It must not refer to that object. */
    abstract static class Entry extends NativeCleaner.Watch {
        private @Nullable Chunk chunk;
        private int index;

        Entry(Object watched) {
            super(watched);
        }

        /** Called once, with the pool unless that has been collected too. */
        abstract void collected(@Nullable BufferPool pool, LeakDetector leaks);

        @Override
        public final void run() {
            Chunk mine = chunk;
            if (mine != null) {
                mine.detector.settle(this);
            }
        }

        final void unlist() {
            Chunk mine = chunk;
            if (mine != null) {
                // Not null, which marks a slot that has yet to be filled.
                mine.slots[index] = mine.slots;
                chunk = null;
            }
        }
    }

    /** Slots that are each filled once: by the thread that it refers to, or else under its stripe's lock. */
    static final class Chunk extends WeakReference<Thread> {
        private final Object[] slots = new Object[SLOTS];
        private final LeakDetector detector;
        private int next;

        Chunk(LeakDetector detector, @Nullable Thread owner) {
            super(owner);
            this.detector = detector;
        }

        boolean hasRoom() {
            return next < SLOTS;
        }

        void put(Entry entry) {
            int index = next++;
            entry.index = index;
            entry.chunk = this;
            // A sweep that saw the entry half made would take it for a leak.
            VarHandle.releaseFence();
            slots[index] = entry;
        }

        /** Gives up the slots that are left, if the owner has ended. Returns whether it had. */
        boolean retire() {
            Thread owner = get();
            if (owner != null && owner.isAlive()) {
                return false;
            }
            Arrays.fill(slots, next, SLOTS, slots);
            return true;
        }

        boolean isSpent() {
            for (Object slot : slots) {
                if (slot != slots) {
                    return false;
                }
            }
            return true;
        }
    }

    /** Belongs to one thread until that ends. Others whose ids lead here take its lock. */
    private final class Stripe {
        /** Read without the lock, but of use only to the thread that wrote it. */
        private @Nullable Chunk own;
        private @Nullable Chunk shared;
        private final ArrayDeque<Chunk> chunks = new ArrayDeque<>(1);

        synchronized void add(Entry entry, Thread thread) {
            boolean isOwner = own == null || own.refersTo(thread);
            Chunk current = isOwner ? own : shared;
            if (current != null && current.hasRoom()) {
                current.put(entry);
            } else if (isOwner || own.retire()) {
                own = begin(entry, thread);
            } else {
                shared = begin(entry, null);
            }
        }

        /** Looks at two old chunks for each new one, so that spent ones cannot pile up. */
        private Chunk begin(Entry first, @Nullable Thread owner) {
            dropSpent(Math.min(2, chunks.size()));
            Chunk chunk = new Chunk(LeakDetector.this, owner);
            chunks.add(chunk);
            chunk.put(first);
            return chunk;
        }

        private void dropSpent(int looks) {
            for (int look = 0; look < looks; look++) {
                Chunk oldest = chunks.remove();
                if (!oldest.isSpent()) {
                    chunks.add(oldest);
                }
            }
        }

        synchronized List<Chunk> inUse() {
            dropSpent(chunks.size());
            return new ArrayList<>(chunks);
        }
    }

    private Stripe stripeOf(Thread thread) {
        return stripes[(int) thread.getId() & (STRIPES - 1)];
    }

    /** The chunk that the calling thread fills, if it has one. */
    @Nullable Chunk ownChunk() {
        Thread thread = Thread.currentThread();
        Chunk chunk = stripeOf(thread).own;
        return chunk != null && chunk.refersTo(thread) ? chunk : null;
    }

    void add(Entry entry) {
        add(entry, ownChunk());
    }

    /** Takes what {@link #ownChunk} has given this thread at any earlier time. */
    void add(Entry entry, @Nullable Chunk own) {
        if (own != null && own.hasRoom()) {
            own.put(entry);
        } else {
            addUnderLock(entry);
        }
    }

    private void addUnderLock(Entry entry) {
        Thread thread = Thread.currentThread();
        stripeOf(thread).add(entry, thread);
        if (!started.get() && !started.getAndSet(true)) {
            IN_USE.add(new Farewell());
        }
    }

    /** Tests every entry with no lock held, and returns whether any passed. */
    boolean visitAll(Predicate<Entry> visitor) {
        boolean any = false;
        for (Stripe stripe : stripes) {
            for (Chunk chunk : stripe.inUse()) {
                for (Object slot : chunk.slots) {
                    any |= slot instanceof Entry entry && visitor.test(entry);
                }
            }
        }
        return any;
    }

    /** Runs the garbage collector, and deals with what it found before returning. */
    void collectNow() {
        System.gc();
        sweep();
    }

    /** Deals with what has been collected so far. */
    void sweep() {
        try {
            if (sweeping.tryLock() || sweeping.tryLock(TIMEOUT_SECONDS, TimeUnit.SECONDS)) {
                sweepAndUnlock();
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private void sweepAndUnlock() {
        try {
            visitAll(this::settleIfCollected);
        } finally {
            sweeping.unlock();
        }
    }

    private void settle(Entry entry) {
        sweeping.lock();
        try {
            settleIfCollected(entry);
        } finally {
            sweeping.unlock();
        }
    }

    private boolean settleIfCollected(Entry entry) {
        if (!entry.refersTo(null) || entry.chunk == null) {
            return false;
        }
        entry.unlist();
        try {
            entry.collected(pool.get(), this);
        } catch (RuntimeException e) {
            Warnings.log(core.name(), Warnings.Kind.FAILED_FREE, "could not free a block that was collected", e);
        }
        return true;
    }

    /** A buffer refers to its pool, so none is left to watch once that is collected. */
    private final class Farewell extends NativeCleaner.Watch {
        Farewell() {
            super(pool.get());
        }

        @Override
        public void run() {
            IN_USE.remove(this);
            sweeping.lock();
            sweepAndUnlock();
            HostViews.giveUpShares(null, LeakDetector.this);
            // This waits for the transfers, which count as done once nothing keeps their pool's record of them.
            transfers.close();
        }
    }
}
