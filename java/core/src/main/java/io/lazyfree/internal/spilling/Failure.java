package io.lazyfree.internal.spilling;

import io.lazyfree.GpuOutOfMemoryException;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A request that the pool has given up. Whoever may still rescue it, by a split or an eviction, holds this. */
public interface Failure {
    /** {@return the exception to throw, with the pool's state at the time of the last try} */
    RuntimeException report();

    /** Counts it as having reached the caller, and returns once it is in the log, the trace and a dump. Call once. */
    void record();

    /** {@return the report that an exception is, or has among its causes} */
    static @Nullable GpuOutOfMemoryException reportIn(Throwable thrown) {
        Set<Throwable> seen = Collections.newSetFromMap(new IdentityHashMap<>());
        for (Throwable at = thrown; at != null && seen.add(at); at = at.getCause()) {
            if (at instanceof GpuOutOfMemoryException report) {
                return report;
            }
        }
        return null;
    }
}
