package io.lazyfree.tools.replay;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Growable;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Makes a replay's calls on the pool. One that cannot have growable buffers gets a new block for each size. */
final class Blocks {
    /** What a request does if there is no room. A report visits every block, so the others throw {@link NoRoom}. */
    enum IfFull { GIVE_UP, OVERFLOW, OVERFLOW_OR_REPORT }

    private final Trace trace;
    private final GpuPool pool;
    private final BufferPool buffers;
    /** By address. */
    private final Map<Long, Growable> growables = new HashMap<>();
    /** Between the two steps of a resizing. */
    private @Nullable Growable resizing;
    private IfFull ifFull = IfFull.GIVE_UP;

    Blocks(Trace trace, GpuPool pool) {
        this.trace = trace;
        this.pool = pool;
        this.buffers = Facades.unwrap(pool).buffers();
    }

    long allocate(Step step, GpuStream stream, IfFull whenFull) {
        AllocationTag named = Replay.tag(trace, step);
        Tag tag = named == null ? Tag.NONE : Facades.unwrap(named);
        long token = Facades.unwrap(stream).token;
        Growable growable = resizing == null && step.resizes() ? open(stream, tag) : resizing;
        resizing = null;
        ifFull = whenFull;
        if (growable == null) {
            return ifFull == IfFull.OVERFLOW_OR_REPORT ? buffers.allocate(step.size(), token, tag)
                    : unreported(() -> buffers.allocateOnce(step.size(), token, tag));
        }
        try {
            growable.resize(step.size());
        } catch (RuntimeException e) {
            growable.whole().close();
            throw e;
        }
        growables.put(growable.address(), growable);
        return growable.address();
    }

    private @Nullable Growable open(GpuStream stream, Tag tag) {
        try {
            return buffers.growable(trace.largestGrowable(), Facades.unwrap(stream), tag, null, growth ->
                    ifFull == IfFull.OVERFLOW_OR_REPORT ? growth.obtain() : unreported(() -> growth.once(() -> {})));
        } catch (UnsupportedOperationException | IllegalArgumentException noPagesOrNoAddresses) {
            return null;
        }
    }

    private <T> T unreported(Supplier<T> once) {
        try {
            return once.get();
        } catch (NoRoom refusal) {
            if (ifFull == IfFull.GIVE_UP) {
                throw refusal;
            }
            return buffers.lastResort(refusal, once);
        }
    }

    /** A growable buffer that is being resized stays as it is, for the next step. */
    void free(long address, GpuStream stream, boolean resizes) {
        Growable growable = growables.isEmpty() ? null : growables.remove(address);
        if (growable == null) {
            pool.free(address, stream);
        } else if (resizes) {
            resizing = growable;
        } else {
            growable.whole().close();
        }
    }

    /** A pool that cannot sleep has been trimmed by the step before. */
    void setAsleep(boolean asleep) {
        try {
            buffers.sleep().set(asleep);
        } catch (UnsupportedOperationException cannot) {
            return;
        }
    }

    /** The pool would report these as leaks of this program. */
    void freeAll(long[] addresses) {
        if (resizing != null) {
            resizing.whole().close();
        }
        for (long address : addresses) {
            if (growables.containsKey(address)) {
                free(address, GpuStream.DEFAULT, false);
            } else {
                pool.free(address);
            }
        }
    }
}
