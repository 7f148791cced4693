package io.lazyfree;

import java.lang.System.Logger.Level;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** Debug mode's stack traces: where each block was allocated, and where recent ones were freed. */
final class DebugTracker {
    private static final int REMEMBERED_FREES = 8192;
    private static final int REPORTED_LEAKS = 20;

    private final Map<Long, Site> live = new HashMap<>();
    private final Map<Long, Site> freed = new LinkedHashMap<>();

    synchronized void allocated(long address, long size, AllocationTag tag) {
        if (address != 0) {
            freed.remove(address);
            live.put(address, new Site(ByteSize.format(size) + " (" + tag + ") allocated here", null));
        }
    }

    synchronized @Nullable Throwable origin(long address) {
        return live.get(address);
    }

    /** Runs a free under the lock, so that the address cannot be noted as allocated again in between. */
    synchronized boolean free(long address, BooleanSupplier free) {
        boolean result;
        try {
            result = free.getAsBoolean();
        } catch (DoubleFreeException e) {
            e.initCause(freed.get(address));
            throw e;
        }
        freed.put(address, new Site("first freed here", live.remove(address)));
        if (freed.size() > REMEMBERED_FREES) {
            freed.remove(freed.keySet().iterator().next());
        }
        return result;
    }

    synchronized void reportLeaks() {
        live.entrySet().stream().limit(REPORTED_LEAKS).forEach(leak -> Logs.LOGGER.log(
                Level.WARNING, String.format("the block at 0x%x was never freed", leak.getKey()), leak.getValue()));
        live.clear();
        freed.clear();
    }

    /** A stack trace with a caption. */
    private static final class Site extends Throwable {
        private static final long serialVersionUID = 1L;

        Site(String what, @Nullable Site earlier) {
            super(what + ", on thread " + Thread.currentThread().getName(), earlier);
        }

        @Override
        public String toString() {
            return getMessage();
        }
    }
}
