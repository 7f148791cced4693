package io.lazyfree;

import io.lazyfree.internal.jni.NativeCleaner;
import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.observe.Logs;
import io.lazyfree.internal.spilling.Wanted;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.List;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;

/**
 * The Rust pool, and the only class that knows its handle.
 *
 * <p>The handle is freed once this object is unreachable, so every native call is followed by a reachability
 * fence. Closing returns the pool's memory, on the device and the host, and leaves a shell that answers with errors.
 */
final class NativePool {
    private final long handle;
    private final String settings;
    private final String name;
    private volatile boolean closed;

    /** Takes the settings as names and values, each ended by a NUL. */
    NativePool(String settings) {
        Logs.start();
        this.settings = settings;
        handle = Native.poolCreate(settings);
        NativeCleaner.dispose(this, NativeCleaner.Kind.POOL, handle);
        name = Native.poolName(handle);
        collectNews();
    }

    String name() {
        return name;
    }

    /** Returns an address, or the bits of a {@link Shortage}, which are negative. */
    long allocate(long bytes, long stream, int tag) {
        long result = Native.allocate(handle, bytes, stream, tag);
        Reference.reachabilityFence(this);
        if ((result & Native.HAS_NEWS) != 0) {
            collectNews();
            result -= Native.HAS_NEWS;
        }
        return result;
    }

    long tryReuse(long bytes) {
        long address = Native.tryReuse(handle, bytes);
        Reference.reachabilityFence(this);
        return address;
    }

    void free(long address) {
        freed(Native.free(handle, address));
    }

    void freeOn(long address, long stream) {
        freed(Native.freeOn(handle, address, stream));
    }

    void freeGuarded(long address) {
        freed(Native.freeGuarded(handle, address));
    }

    /** For a pool whose Java side has been collected. */
    void freeUnlessClosed(long address) {
        if (!closed) {
            freeGuarded(address);
        }
    }

    private void freed(boolean hasLogRecords) {
        Reference.reachabilityFence(this);
        if (hasLogRecords) {
            Native.passOnLog();
        }
    }

    long sizeOf(long address) {
        long size = Native.sizeOf(handle, address);
        Reference.reachabilityFence(this);
        return size;
    }

    void useOn(long address, long stream) {
        Native.useOn(handle, address, stream);
        Reference.reachabilityFence(this);
    }

    boolean isHeld(long address) {
        boolean held = Native.isHeld(handle, address);
        Reference.reachabilityFence(this);
        return held;
    }

    void fill(long address, byte value) {
        Native.nameThread();
        Native.fill(handle, address, value);
        Reference.reachabilityFence(this);
    }

    long createTransfers() {
        long transfers = Native.transfersCreate(handle);
        Reference.reachabilityFence(this);
        return transfers;
    }

    /** The value that the pool was built with, if it was given one. */
    @Nullable String setting(String key) {
        String[] words = settings.split("\0");
        for (int i = 0; i + 1 < words.length; i += 2) {
            if (words[i].equals(key)) {
                return words[i + 1];
            }
        }
        return null;
    }

    Figures stats() {
        long[] numbers = Native.stats(handle);
        Reference.reachabilityFence(this);
        return new Figures("PoolStats", numbers);
    }

    /** Builds the report of a failure, which visits every block. */
    RuntimeException explain(long bytes, Shortage shortage) {
        return call(pool -> Native.explain(pool, bytes, shortage.neededBytes(), shortage.isInjected()));
    }

    /** Counts a failure, and writes it to the log, the trace and a dump. Returns the dump's file, if there is one. */
    @Nullable String fail(Wanted wanted, GpuOutOfMemoryException report, @Nullable String budget) {
        String dump = Native.fail(handle, wanted.bytes(), wanted.stream(), wanted.tag(), report.verdict().name(),
                report.liveBytes(), report.idleBytes(), report.deviceFreeBytes(), budget, report.getMessage());
        Reference.reachabilityFence(this);
        Native.passOnLog();
        return dump;
    }

    /** Null stands for the flight recorder's file. */
    Path dump(@Nullable Path file) {
        String written = call(pool -> Native.dump(pool, file == null ? null : file.toString()));
        return Path.of(written);
    }

    List<TagUsage> liveByTag() {
        return TagUsage.decode(call(Native::liveByTag));
    }

    long register(long stream) {
        return call(pool -> Native.register(pool, stream));
    }

    void unregister(long stream) {
        run(pool -> Native.unregister(pool, stream));
    }

    long beginCapture(long[] streams) {
        Native.nameThread();
        long scope = Native.beginCapture(handle, streams);
        Reference.reachabilityFence(this);
        return scope;
    }

    void endCapture(long scope) {
        run(pool -> Native.endCapture(pool, scope));
    }

    void releaseCapture(long scope) {
        run(pool -> Native.releaseCapture(pool, scope));
    }

    void prepareHeap(long heap) {
        run(pool -> Native.heapPrepare(pool, heap));
    }

    Figures heapStats(long heap) {
        return new Figures("KernelHeapStats", call(pool -> Native.heapCounters(pool, heap)));
    }

    void followKernels(long heap) {
        run(pool -> Native.heapFollowKernels(pool, heap));
    }

    long trim() {
        long released = call(Native::trim);
        Native.passOnLog();
        return released;
    }

    void tick() {
        run(Native::tick);
    }

    void injectOutOfMemory(int attempts) {
        run(pool -> Native.injectOutOfMemory(pool, attempts));
    }

    GpuInfo device() {
        return call(Native::describeDevice);
    }

    long limit() {
        return call(Native::limit);
    }

    long deviceFreeBytes() {
        return call(Native::deviceFreeBytes);
    }

    /** Returns a {@code lazyfree_pool*}, which stops serving when this object is collected. */
    long lend(Loan loan) {
        long pointer = call(pool -> Native.lend(pool, loan));
        NativeCleaner.dispose(this, NativeCleaner.Kind.LOAN, pointer);
        return pointer;
    }

    void close() {
        closed = true;
        Native.poolClose(handle);
        collectNews();
    }

    private void collectNews() {
        // Asked even without news, so that the constructor loads these classes and the first allocation does not.
        boolean recorded = FlightEvents.wanted();
        for (long[] numbers = Native.takeEvent(handle); numbers != null; numbers = Native.takeEvent(handle)) {
            if (recorded) {
                Figures event = new Figures("PoolEvent", numbers);
                FlightEvents.mapping(name, event.get("grownBytes"), event.get("remappedBytes"),
                        event.get("reservedBytes"), event.get("nanos"));
            }
        }
        Reference.reachabilityFence(this);
        Native.passOnLog();
    }

    /** For calls that can afford a lambda. */
    private <T> T call(LongFunction<T> work) {
        T result = work.apply(handle);
        Reference.reachabilityFence(this);
        return result;
    }

    private void run(LongConsumer work) {
        work.accept(handle);
        Reference.reachabilityFence(this);
    }
}
