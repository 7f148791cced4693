package io.lazyfree.internal.buffers;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.SpillHandler;
import io.lazyfree.internal.jni.BlockRequest;
import io.lazyfree.internal.jni.Lender;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.observe.Warnings;
import java.util.function.Supplier;

/** Serves the requests of native code that has borrowed a pool. */
final class NativeLoan implements Lender {
    private final BufferPool pool;
    private final long pointer;

    NativeLoan(BufferPool pool) {
        this.pool = pool;
        this.pointer = pool.open().lend(this);
    }

    /** The {@code lazyfree_pool*}. */
    long pointer() {
        return pointer;
    }

    /** Starts counting the blocks that this thread frees and allocates from C, and returns the tally. */
    long beginTally() {
        return Native.beginTally(pointer);
    }

    /** Returns the blocks freed, less those allocated. */
    int endTally(long tally) {
        return Native.endTally(pointer, tally);
    }

    @Override
    public long recover(long bytes, long stream, long tag, long growable, long size, long shortage) {
        BlockRequest request = new BlockRequest(bytes, stream, (int) tag);
        Attempt attempt = growable == 0 ? pool.attemptFor(request)
                : overflows -> pool.withoutNews(pool.core().resize(growable, size, stream, overflows));
        try {
            return pool.spill(request, NoRoom.of(shortage), attempt);
        } catch (NoRoom refusal) {
            TaskHooks tasks = pool.tasksIfInOne();
            Supplier<Long> retry = () -> pool.once(request, attempt);
            return tasks == null ? recoverOutsideTasks(refusal, retry) : await(tasks, request, refusal, retry);
        }
    }

    private long recoverOutsideTasks(NoRoom refusal, Supplier<Long> retry) {
        try {
            return pool.lastResort(refusal, retry);
        } catch (NoRoom last) {
            RuntimeException error = last.spillError();
            if (error == null) {
                return last.bits();
            }
            // Native code gets only the text.
            warnOf(error);
            throw error;
        }
    }

    private long await(TaskHooks tasks, BlockRequest request, NoRoom refusal, Supplier<Long> retry) {
        try {
            return tasks.await(request, refusal, retry, true);
        } catch (RuntimeException e) {
            // Only the error of a spill has a report suppressed.
            if (e.getSuppressed().length > 0) {
                warnOf(e);
            }
            return refusal.bits() | LEFT_TO_TASK;
        }
    }

    private void warnOf(RuntimeException error) {
        if (!pool.isClosed()) {
            String text = pool.name() + ": spilling for native code failed";
            Warnings.log(pool.name(), Warnings.Kind.FAILED_SPILL, text, error);
        }
    }

    @Override
    public long failed(long bytes, long shortage) {
        Warnings.passOnNativeLog();
        NoRoom refusal = NoRoom.of(shortage);
        if (FlightEvents.wanted() && pool.core().explain(bytes, refusal.neededBytes(), refusal.isInjected())
                instanceof GpuOutOfMemoryException report) {
            FlightEvents.outOfMemory(pool.name(), report);
        }
        return 0;
    }

    @Override
    public long guarded(long work) {
        pool.sleep().guarded(() -> Native.runGuarded(work));
        return 0;
    }

    @Override
    public long addHandler(long number) {
        pool.open();
        pool.handlers().add(new NativeHandler(pointer, number));
        return 0;
    }

    @Override
    public long removeHandler(long number) {
        pool.handlers().remove(new NativeHandler(pointer, number));
        return 0;
    }

    private record NativeHandler(long pointer, long number) implements SpillHandler {
        @Override
        public boolean spill(long bytesNeeded) {
            return Native.askHandler(pointer, number, bytesNeeded);
        }
    }
}
