package io.lazyfree.internal.buffers;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.internal.jni.BlockRequest;
import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.observe.Warnings;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A request that the pool has given up. Whoever may still rescue it, by a split or an eviction, holds this. */
public final class Failure {
    private final BufferPool pool;
    private final BlockRequest request;
    /** The driver's error, if the pool could not even be described. */
    private final RuntimeException report;
    /** The budget that refused the request, unless the pool did. */
    private final @Nullable String budget;
    private final @Nullable RuntimeException spillError;

    /** Changes a report in ways that its users cannot. */
    public interface Editor {
        /** The same figures with more text, and with a limit other than the pool's as the cause if one is given. */
        GpuOutOfMemoryException amended(GpuOutOfMemoryException report, @Nullable String cause, String addition);

        void nameDump(GpuOutOfMemoryException report, String file);
    }

    Failure(BufferPool pool, BlockRequest request, RuntimeException report, @Nullable String budget,
            @Nullable RuntimeException spillError) {
        this.pool = pool;
        this.request = request;
        this.report = report;
        this.budget = budget;
        this.spillError = spillError;
        if (spillError != null) {
            spillError.addSuppressed(report);
        }
    }

    /** The exception to throw. It is the report, or else the error of a spill, which has the report suppressed. */
    public RuntimeException exception() {
        return spillError == null ? report : spillError;
    }

    /** Counts it as having reached the caller, and returns once it is in the log, the trace and a dump. Call once. */
    public void record() {
        // If a handler threw because a request of its own failed, that one counts.
        if (report instanceof GpuOutOfMemoryException noRoom && (spillError == null || reportIn(spillError) == null)) {
            String dump = pool.core().fail(request, noRoom, budget);
            Warnings.passOnNativeLog();
            if (dump != null) {
                pool.editor().nameDump(noRoom, dump);
            }
            FlightEvents.outOfMemory(pool.name(), noRoom);
        }
    }

    /** The report that an exception is, or has among its causes. */
    public static @Nullable GpuOutOfMemoryException reportIn(Throwable thrown) {
        Set<Throwable> seen = Collections.newSetFromMap(new IdentityHashMap<>());
        for (Throwable at = thrown; at != null && seen.add(at); at = at.getCause()) {
            if (at instanceof GpuOutOfMemoryException report) {
                return report;
            }
        }
        return null;
    }
}
