package io.lazyfree.tools.trace;

import io.lazyfree.GpuOutOfMemoryException.Verdict;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What the job's pool wrote down about a failure that reached the caller.
 *
 * @param verdict the name of a {@link Verdict}, perhaps of a later release
 * @param budget the budget that refused the request, or null if the pool did
 * @param state null if the trace does not have it
 */
public record Account(String verdict, @Nullable String budget, @Nullable State state) {
    /**
     * The pool and its device at the failure.
     *
     * @param liveBytes in the pool's blocks
     * @param reservedBytes in the pool's pages
     * @param freeBytes on the device
     * @param pages where the pool's memory lay
     * @param held freed blocks that could not be reused yet
     */
    public record State(long liveBytes, long reservedBytes, long freeBytes, List<Run> pages, List<Run> held) {}

    /** Adjacent ranges of one size. */
    public record Run(long address, long size, long count) {}

    public boolean isInjected() {
        return verdict.equals(Verdict.INJECTED.name());
    }
}
