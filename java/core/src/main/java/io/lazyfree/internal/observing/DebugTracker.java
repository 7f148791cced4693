package io.lazyfree.internal.observing;

import io.lazyfree.AllocationTag;
import io.lazyfree.ByteSize;
import io.lazyfree.DoubleFreeException;
import java.lang.System.Logger.Level;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** Debug mode's stack traces: where each block was allocated, and where recent ones were freed. */
public final class DebugTracker {
    private static final int REMEMBERED_FREES = 8192;
    private static final int REPORTED_LEAKS = 20;

    /** A tree, since a hash table would stall one allocation for as long as it takes to grow. */
    private Map<Long, Site> live = new TreeMap<>();
    private Map<Long, Site> freed = new LinkedHashMap<>();

    /** Creates a tracker that knows no block. */
    public DebugTracker() {}

    public void allocated(long address, long size, AllocationTag tag) {
        if (address != 0) {
            Site site = new Site(ByteSize.format(size) + " (" + tag + ") allocated here", null);
            synchronized (this) {
                freed.remove(address);
                live.put(address, site);
            }
        }
    }

    public synchronized @Nullable Throwable origin(long address) {
        return live.get(address);
    }

    /** Runs a free, which may wait for the GPU, and so holds no lock meanwhile. */
    public void free(long address, Runnable free) {
        Throwable origin = origin(address);
        try {
            free.run();
        } catch (DoubleFreeException e) {
            e.initCause(firstFree(address));
            throw e;
        }
        noteFree(address, new Site("first freed here", origin));
    }

    private synchronized @Nullable Throwable firstFree(long address) {
        return freed.get(address);
    }

    private synchronized void noteFree(long address, Site site) {
        // Otherwise another thread has been given the address since.
        if (live.get(address) == site.getCause()) {
            live.remove(address);
            freed.put(address, site);
        }
        if (freed.size() > REMEMBERED_FREES) {
            freed.remove(freed.keySet().iterator().next());
        }
    }

    /** Logs the blocks that are still live, and lets go of everything. */
    public void close() {
        Map<Long, Site> leaks;
        synchronized (this) {
            leaks = live;
            live = new TreeMap<>();
            freed = new LinkedHashMap<>();
        }
        leaks.entrySet().stream().limit(REPORTED_LEAKS).forEach(leak -> Logs.log(
                Level.WARNING, String.format("the block at 0x%x was never freed", leak.getKey()), leak.getValue()));
    }

    /** A stack trace with a caption. */
    private static final class Site extends Throwable {
        private static final long serialVersionUID = 1L;

        Site(String what, @Nullable Throwable earlier) {
            super(what + ", on thread " + Thread.currentThread().getName(), earlier);
        }

        @Override
        public String toString() {
            return getMessage();
        }
    }
}
