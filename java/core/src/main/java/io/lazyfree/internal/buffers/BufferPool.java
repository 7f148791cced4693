package io.lazyfree.internal.buffers;

import io.lazyfree.DoubleFreeException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.internal.jni.BlockRequest;
import io.lazyfree.internal.jni.Figures;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.jni.NativePool;
import io.lazyfree.internal.jni.NativeTransfers;
import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.observe.Warnings;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A native pool with what Java adds to it: buffers, spill handlers, and the reports of failures. */
public final class BufferPool {
    /** The unit in which memory comes from the driver. */
    public static final long GRANULE = 2 << 20;

    private final NativePool core;
    private final NativeTransfers transfers;
    private final LeakDetector leaks;
    private final HostViews views;
    private final SpillHandlers handlers;
    private final AllocationListeners listeners;
    private final Overflow overflow;
    private final Sleep sleep = new Sleep(this);
    private final Failure.Editor editor;
    private final AtomicBoolean closed = new AtomicBoolean();
    /** The id of the thread that opened each capture scope whose capture has not ended. */
    private final Map<Object, Long> captures = new ConcurrentHashMap<>();
    private volatile @Nullable TaskHooks tasks;
    private volatile @Nullable NativeLoan loan;
    /** Held only so that it lasts as long as any buffer or budget does. JMX and metrics refer to it weakly. */
    private @Nullable Object facade;

    /** Takes the settings as {@link NativePool#encode} gives them. */
    public BufferPool(String settings, boolean debug, boolean freesLeaks, Failure.Editor editor) {
        Warnings.start();
        this.core = new NativePool(settings);
        this.transfers = new NativeTransfers(core);
        this.leaks = new LeakDetector(this, core, transfers, freesLeaks);
        this.views = new HostViews(leaks);
        this.handlers = new SpillHandlers(this);
        this.listeners = new AllocationListeners(this, debug);
        this.overflow = new Overflow(core.setting("overflow"));
        this.editor = editor;
        collectNews();
    }

    /** Rounds a size up to whole granules. */
    public static long inGranules(long bytes) {
        return (bytes + GRANULE - 1) & -GRANULE;
    }

    /** A pool that can be copied to and from this one, and that has taken all of its limit. */
    public BufferPool newPinnedPool(String name, long bytes) {
        Map<String, Object> settings =
                new HashMap<>(Map.of("name", name, "memory", "PINNED_HOST", "limit", bytes, "initialSize", bytes));
        String ordinal = core.setting("device");
        if (core.setting("simulated") != null) {
            settings.putAll(Map.of("simulated", bytes, "headroom", 0));
        } else if (ordinal != null) {
            settings.put("device", ordinal);
        }
        return new BufferPool(NativePool.encode(settings), false, false, editor);
    }

    public void setFacade(Object facade) {
        this.facade = facade;
    }

    /** Returns the pool's one {@link TaskHooks}, which the first call makes. */
    public synchronized TaskHooks tasks(Supplier<TaskHooks> create) {
        TaskHooks hooks = tasks;
        if (hooks == null) {
            hooks = create.get();
            tasks = hooks;
        }
        return hooks;
    }

    public @Nullable TaskHooks tasksIfAny() {
        return tasks;
    }

    /** If there is no room, it spills, waits in a task, overflows, and then throws the report. */
    public long allocate(long bytes, long stream, Tag tag) {
        return allocate(bytes, stream, tag, 0);
    }

    private long allocate(long bytes, long stream, Tag tag, int flags) {
        long address = attempt(bytes, stream, tag.id() | flags);
        if (address < 0) {
            address = recover(new BlockRequest(bytes, stream, tag.id() | flags), NoRoom.of(address));
        }
        listeners.allocated(address, bytes, tag, true);
        return address;
    }

    /** It spills, but throws {@link NoRoom} where {@link #allocate} would wait or give a report. */
    public long allocateOnce(long bytes, long stream, Tag tag) {
        return allocateOnce(bytes, stream, tag, 0);
    }

    private long allocateOnce(long bytes, long stream, Tag tag, int flags) {
        long address = attempt(bytes, stream, tag.id() | flags);
        if (address < 0) {
            address = spill(new BlockRequest(bytes, stream, tag.id() | flags), NoRoom.of(address));
        }
        listeners.allocated(address, bytes, tag, false);
        return address;
    }

    public long tryReuse(long bytes) {
        long address = core.tryReuse(bytes);
        listeners.allocated(address, bytes, Tag.NONE, true);
        return address;
    }

    /** Like {@link #allocate}. */
    public View buffer(long bytes, StreamRef stream, Tag tag) {
        // Finding it is a chain of loads, which the processor overlaps with the native call only if it comes first.
        LeakDetector.Chunk chunk = leaks.ownChunk();
        long address = allocate(bytes, stream.token, tag, Native.GUARDED);
        return watched(new View(this, address, bytes, stream, tag, null), chunk);
    }

    /** Like {@link #allocateOnce}. The payer is told when the block is freed. */
    public View bufferOnce(long bytes, StreamRef stream, Tag tag, @Nullable Payer payer) {
        LeakDetector.Chunk chunk = leaks.ownChunk();
        long address = allocateOnce(bytes, stream.token, tag, Native.GUARDED);
        return watched(new View(this, address, bytes, stream, tag, payer), chunk);
    }

    /** Opens an empty buffer, whose payer has nothing to pay yet. */
    public Growable growable(long maxBytes, StreamRef stream, Tag tag, @Nullable Payer payer, Growable.Source source) {
        long address = open().createGrowable(maxBytes, stream.token, tag.id());
        listeners.allocated(address, 0, tag, false);
        View whole = watched(new View(this, address, 0, stream, tag, payer), leaks.ownChunk());
        return new Growable(whole, maxBytes, source);
    }

    private View watched(View buffer, LeakDetector.@Nullable Chunk chunk) {
        leaks.add(buffer.block, chunk);
        listeners.noteOrigin(buffer.block);
        return buffer;
    }

    /** Returns an address, or the bits of a {@link NoRoom}, which are negative. */
    private long attempt(long bytes, long stream, int tag) {
        return withoutNews(core.allocate(bytes, stream, tag));
    }

    long withoutNews(long result) {
        if ((result & Native.HAS_NEWS) != 0) {
            collectNews();
            return result - Native.HAS_NEWS;
        }
        return result;
    }

    Attempt attemptFor(BlockRequest request) {
        return overflows -> {
            if (!overflows) {
                return attempt(request.bytes(), request.stream(), request.tag());
            }
            long address = withoutNews(core.allocateOnHost(request));
            return address == 0 ? new NoRoom(0, false).bits() : address;
        };
    }

    private long recover(BlockRequest request, NoRoom first) {
        return recover(request, first, attemptFor(request));
    }

    long recover(BlockRequest request, NoRoom first, Attempt attempt) {
        try {
            return spill(request, first, attempt);
        } catch (NoRoom refusal) {
            TaskHooks inTask = tasksIfInOne();
            if (inTask != null) {
                return inTask.await(request, refusal, () -> once(request, attempt), false);
            }
            return retryOrFail(request, refusal, () -> once(request, attempt));
        }
    }

    /** Returns the address from the first retry that succeeds, or throws the last refusal. */
    public long spill(BlockRequest request, NoRoom first) {
        return spill(request, first, attemptFor(request));
    }

    long spill(BlockRequest request, NoRoom first, Attempt attempt) {
        if (overflow.isLastTry() && first.mayOverflow()) {
            return NoRoom.unlessRefused(attempt.make(true));
        }
        return handlers.spill(handlers.list(),
                handler -> handler instanceof SpillHandlers.PerRequest own ? own.forRequest(request.bytes()) : handler,
                first, () -> NoRoom.unlessRefused(attempt.make(false)));
    }

    /** It spills, but throws {@link NoRoom} and does not wait. */
    long once(BlockRequest request, Attempt attempt) {
        long result = attempt.make(false);
        return result < 0 ? spill(request, NoRoom.of(result), attempt) : result;
    }

    /** Tries again if garbage may have been in the way, then with the overflow, and otherwise throws the refusal. */
    public <T> T lastResort(NoRoom refusal, Supplier<T> retry) {
        NoRoom last = refusal;
        if (refusal.mayPass() && collectLeaks()) {
            try {
                return retry.get();
            } catch (NoRoom again) {
                last = again;
            }
        }
        return overflow.tryLast(last, retry);
    }

    /**
     * Ends a try that counts no failure, after another if discarded host views may have been in the way. The error of a
     * spill is thrown all the same.
     */
    public @Nullable View retryOrNull(NoRoom refusal, Supplier<@Nullable View> retry) {
        NoRoom last = refusal;
        try {
            if (refusal.mayPass() && views.everUsed() && collectLeaks()) {
                return retry.get();
            }
        } catch (NoRoom again) {
            last = again;
        }
        RuntimeException spillError = last.spillError();
        if (spillError != null) {
            throw spillError;
        }
        return null;
    }

    /** Ends a request that the pool has refused, and that cannot wait. */
    <T> T retryOrFail(BlockRequest request, NoRoom refusal, Supplier<T> retry) {
        try {
            return lastResort(refusal, retry);
        } catch (NoRoom last) {
            Failure failure = explain(request, last);
            TaskHooks hooks = tasks;
            if (hooks == null) {
                failure.record();
            } else {
                hooks.deliver(failure);
            }
            throw failure.exception();
        }
    }

    /** The failure of a request that the pool itself refused. Nothing is counted or written yet. */
    public Failure explain(BlockRequest request, NoRoom refusal) {
        return explain(request, refusal, null, null, "");
    }

    /**
     * Builds the report of a request that will not be tried again.
     *
     * @param budget the budget that stood in the way, unless it was the pool
     * @param cause the words for that
     * @param remark what to add at the end
     */
    public Failure explain(
            BlockRequest request, NoRoom refusal, @Nullable String budget, @Nullable String cause, String remark) {
        RuntimeException report = core.explain(request.bytes(), refusal.neededBytes(), refusal.isInjected());
        TaskHooks hooks = tasks;
        if (hooks != null && report instanceof GpuOutOfMemoryException ofPool) {
            report = editor.amended(ofPool, cause, hooks.usage() + remark);
        }
        return new Failure(this, request, report, budget, refusal.spillError());
    }

    /** Frees what only the garbage collector can, and returns whether there may have been any. */
    public boolean collectLeaks() {
        if (leaks.freesLeaks || views.anyLingers()) {
            leaks.collectNow();
        } else if (views.everUsed()) {
            // Another thread may be letting go of a view's block, or may have done so since the request failed.
            leaks.sweep();
        } else {
            return false;
        }
        return true;
    }

    /** Deals with the views that have been collected, without waiting for the thread that would. */
    public void freeCollected() {
        leaks.sweep();
    }

    public void free(long address) {
        if (listeners.anyForFrees()) {
            freeAndTell(address, Native.NO_STREAM);
        } else {
            passOnLog(core.free(address));
        }
    }

    public void freeOn(long address, long stream) {
        if (listeners.anyForFrees()) {
            freeAndTell(address, stream);
        } else {
            passOnLog(core.freeOn(address, stream));
        }
    }

    private void freeAndTell(long address, long stream) {
        long allocation = listeners.beforeFree(address);
        try {
            passOnLog(stream == Native.NO_STREAM ? core.free(address) : core.freeOn(address, stream));
        } catch (DoubleFreeException e) {
            throw listeners.withFirstFree(e);
        }
        listeners.freed(address, allocation);
    }

    /** If asked to watch, returns the number by which {@link NativePool#openWatches} knows a graph that holds it. */
    long freeBuffer(long address, boolean watch) {
        boolean tell = listeners.anyForFrees();
        long allocation = tell ? listeners.beforeFree(address) : 0;
        long result;
        try {
            result = watch ? core.freeAndWatch(address) : core.freeGuarded(address) ? Native.HAS_NEWS : 0;
        } catch (IllegalStateException e) {
            // Closing the pool has freed the block.
            if (!isClosed()) {
                throw e;
            }
            return 0;
        }
        passOnLog((result & Native.HAS_NEWS) != 0);
        if (tell) {
            listeners.freed(address, allocation);
        }
        return result >> 1;
    }

    private static void passOnLog(boolean hasRecords) {
        if (hasRecords) {
            Warnings.passOnNativeLog();
        }
    }

    public StreamRef register(long handle) {
        return new StreamRef(handle, open().register(StreamRef.raw(handle).token), this);
    }

    public long trim() {
        long released = open().trim();
        Warnings.passOnNativeLog();
        return released;
    }

    /** Notes that the calling thread has opened a capture scope. */
    public void captureBegan(Object scope) {
        captures.put(scope, Thread.currentThread().getId());
    }

    /** Follows the end of a scope's capture, and the release of its memory. */
    public void captureEnded(Object scope) {
        captures.remove(scope);
        tellTasks(TaskHooks::captureEnded);
    }

    /** Whether a thread other than this one has a capture scope open, which keeps some memory from moving. */
    public boolean isCapturedBesides(long thread) {
        return !captures.isEmpty() && captures.values().stream().anyMatch(opener -> opener != thread);
    }

    /** Returns the {@code lazyfree_pool*} of the pool's one loan to native code, which the first call makes. */
    public synchronized long lend() {
        open();
        NativeLoan lent = loan;
        if (lent == null) {
            lent = new NativeLoan(this);
            loan = lent;
        }
        return lent.pointer();
    }

    /** Whether native code may allocate and free, which Java does not hear of. */
    public boolean isLent() {
        return loan != null;
    }

    @Nullable NativeLoan loanIfAny() {
        return loan;
    }

    /** Null unless the calling thread's requests may wait. */
    @Nullable TaskHooks tasksIfInOne() {
        TaskHooks hooks = tasks;
        return hooks != null && hooks.isInTask() && !handlers.isInHandler() ? hooks : null;
    }

    void tellTasks(Consumer<TaskHooks> news) {
        TaskHooks hooks = tasks;
        if (hooks != null) {
            news.accept(hooks);
        }
    }

    /** Returns whether this call closed it. */
    public boolean close() {
        boolean first = closed.compareAndSet(false, true);
        HostViews.giveUpShares(this, leaks);
        core.close();
        transfers.close();
        collectNews();
        if (first) {
            handlers.clear();
            tellTasks(TaskHooks::poolClosed);
            listeners.close();
        }
        return first;
    }

    void collectNews() {
        // Asked even without news, so that the constructor loads these classes and the first allocation does not.
        boolean recorded = FlightEvents.wanted();
        for (long[] numbers = core.takeEvent(); numbers != null; numbers = core.takeEvent()) {
            if (recorded) {
                Figures event = new Figures("PoolEvent", numbers);
                FlightEvents.mapping(name(), event.get("grownBytes"), event.get("remappedBytes"),
                        event.get("reservedBytes"), event.get("nanos"));
            }
        }
        Warnings.passOnNativeLog();
    }

    public String name() {
        return core.name();
    }

    public boolean isClosed() {
        return closed.get();
    }

    /** For calls that a closed pool answers by itself. */
    public NativePool core() {
        return core;
    }

    public NativePool open() {
        if (isClosed()) {
            throw new IllegalStateException("the pool is closed");
        }
        return core;
    }

    public Sleep sleep() {
        return sleep;
    }

    public SpillHandlers handlers() {
        return handlers;
    }

    public AllocationListeners listeners() {
        return listeners;
    }

    NativeTransfers transfers() {
        return transfers;
    }

    LeakDetector leaks() {
        return leaks;
    }

    HostViews views() {
        return views;
    }

    Failure.Editor editor() {
        return editor;
    }
}
