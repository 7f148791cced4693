package io.lazyfree.internal.spilling;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuStream;
import io.lazyfree.SpillHandler;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** What a pool does when it has no room, as its tasks and an engine's adapter see it. */
public interface Spilling {
    /** Returns the pool's one {@link Contention}, which the first call makes. */
    Contention contention(Supplier<Contention> create);

    /** Runs an allocation so that it spills, but throws {@link NoRoom} where it would wait or give a report. */
    <T> T tryOnce(Supplier<T> allocation);

    /** {@return whether the calling thread is in a spill handler, where nothing spills or waits} */
    boolean isInHandler();

    /** Asks some handlers in order, until one claims to have freed something and the caller sees that it helped. */
    boolean askHandlers(NoRoom refusal, Predicate<SpillHandler> which, BooleanSupplier helped);

    /** Frees what only the garbage collector can, if the pool has such blocks, and returns whether it ran that. */
    boolean collectLeaks();

    /** Counts a spill that was made for a budget. */
    void countSpill();

    /** Turns calls of {@link Contention#freed} on or off. They slow every free down. */
    void reportFrees(boolean on);

    /** {@return a request in the form that a report needs} */
    Wanted wanted(long bytes, GpuStream stream, AllocationTag tag);

    /**
     * Builds the report of a request that will not be tried again. Nothing is counted or written yet.
     *
     * @param wanted the request
     * @param refusal its last failure
     * @param budget the budget that stood in the way, unless it was the pool
     * @param cause the words for that
     * @param remark what to add at the end
     * @return the failure
     */
    Failure explain(Wanted wanted, NoRoom refusal, @Nullable String budget, @Nullable String cause, String remark);

    /** {@return the failure of a request that the pool itself refused} */
    default Failure explain(Wanted wanted, NoRoom refusal) {
        return explain(wanted, refusal, null, null, "");
    }
}
