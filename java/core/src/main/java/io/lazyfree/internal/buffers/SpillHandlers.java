package io.lazyfree.internal.buffers;

import io.lazyfree.SpillHandler;
import io.lazyfree.internal.jni.SpillLoop;
import io.lazyfree.internal.observe.FlightEvents;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/** A pool's spill handlers, of Java and of C. It takes the steps that {@link SpillLoop} gives. */
public final class SpillHandlers {
    private final BufferPool pool;
    private final List<SpillHandler> handlers = new CopyOnWriteArrayList<>();
    private final LongAdder spills = new LongAdder();
    /** Set while the thread is in a handler: the blocks that it has freed there, less those that it has allocated. */
    private final ThreadLocal<long[]> freedInHandler = new ThreadLocal<>();
    /** A dropped store may free its blocks and leave just after a request has failed, which earns one more try. */
    private volatile boolean everHadAny;

    /** A handler that chooses by the size of the request, and by what it has spilled for it so far. */
    public interface PerRequest extends SpillHandler {
        /** If a spill fails, the result throws a {@link NoRoom} with the error, and the other handlers are asked. */
        SpillHandler forRequest(long bytes);

        @Override
        default boolean spill(long bytesNeeded) {
            return forRequest(bytesNeeded).spill(bytesNeeded);
        }
    }

    SpillHandlers(BufferPool pool) {
        this.pool = pool;
    }

    public void add(SpillHandler handler) {
        everHadAny = true;
        handlers.add(handler);
    }

    public void remove(SpillHandler handler) {
        handlers.remove(handler);
    }

    void clear() {
        handlers.clear();
    }

    /** In the order of their addition. */
    public List<SpillHandler> list() {
        return List.copyOf(handlers);
    }

    /** How often a handler was seen to free something. */
    public long spills() {
        return spills.sum();
    }

    /** Whether the calling thread is in a handler, where nothing spills or waits. */
    public boolean isInHandler() {
        return freedInHandler.get() != null;
    }

    /** Notes that this thread has freed a block (1) or allocated one (-1). */
    void countFreed(int blocks) {
        long[] freed = freedInHandler.get();
        if (freed != null) {
            freed[0] += blocks;
        }
    }

    /**
     * Asks the handlers and retries, for as long as they make progress. Throws the last refusal if that ends.
     *
     * @param listed the handlers, in the order to ask them
     * @param adapt gives what to ask in place of each, for this request
     */
    public <T> T spill(List<SpillHandler> listed, UnaryOperator<SpillHandler> adapt, NoRoom first, Supplier<T> retry) {
        if (!everHadAny || first.neededBytes() == 0 || isInHandler()) {
            throw first;
        }
        List<SpillHandler> adapted = listed.stream().map(adapt).toList();
        NoRoom refusal = first;
        RuntimeException spillError = null;
        boolean served = false;
        SpillLoop loop = new SpillLoop(pool.core(), listed.size(), first.bits());
        try {
            for (int step = loop.first(); step != SpillLoop.GIVE_UP;) {
                try {
                    if (step == SpillLoop.RETRY) {
                        T result = retry.get();
                        served = true;
                        return result;
                    }
                    step = isListed(listed.get(step))
                            ? ask(adapted.get(step), refusal.neededBytes(), loop) : loop.answered(false, 0);
                } catch (NoRoom e) {
                    if (step == SpillLoop.RETRY) {
                        refusal = e;
                        step = loop.refused(e.bits());
                    } else {
                        spillError = e.spillError();
                        step = loop.answered(false, 0);
                    }
                } catch (RuntimeException e) {
                    throw step == SpillLoop.RETRY ? e : refusal.endedBy(e);
                }
            }
            throw refusal.after(spillError);
        } finally {
            spills.add(loop.end(served));
        }
    }

    private boolean isListed(SpillHandler handler) {
        return handlers.stream().anyMatch(other -> other == handler);
    }

    /** Returns the next step. */
    private int ask(SpillHandler handler, long neededBytes, SpillLoop loop) {
        long start = System.nanoTime();
        long[] freed = {0};
        boolean claimed = false;
        NativeLoan loan = pool.loanIfAny();
        long tally = loan == null ? 0 : loan.beginTally();
        freedInHandler.set(freed);
        pool.listeners().countHandler(1);
        try {
            claimed = handler.spill(neededBytes);
        } finally {
            pool.listeners().countHandler(-1);
            freedInHandler.remove();
            freed[0] += loan == null ? 0 : loan.endTally(tally);
            FlightEvents.spill(pool.name(), neededBytes, claimed, System.nanoTime() - start);
        }
        return loop.answered(claimed, freed[0]);
    }
}
