package io.lazyfree.internal.jni;

import io.lazyfree.GpuOutOfMemoryException;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.Map;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;

/**
 * The Rust pool, and the only class that knows its handle.
 *
 * <p>The handle is freed once this object is unreachable, so every native call is followed by a reachability
 * fence. Closing returns the pool's memory, on the device and the host, and leaves a shell that answers with errors.
 */
public final class NativePool {
    private final long handle;
    private final String settings;
    private final String name;
    private volatile boolean closed;

    /** Takes what {@link #encode} gives. */
    public NativePool(String settings) {
        this.settings = settings;
        handle = Native.poolCreate(settings);
        NativeCleaner.dispose(this, NativeCleaner.Kind.POOL, handle);
        name = Native.poolName(handle);
    }

    /** Gives settings as names and values, each ended by a NUL. */
    public static String encode(Map<String, ?> settings) {
        StringBuilder text = new StringBuilder();
        for (Map.Entry<String, ?> setting : settings.entrySet()) {
            text.append(setting.getKey()).append('\0').append(setting.getValue()).append('\0');
        }
        return text.toString();
    }

    public String name() {
        return name;
    }

    /** Returns an address, or the negative bits of a shortage. Either may have the bit {@link Native#HAS_NEWS}. */
    public long allocate(long bytes, long stream, int tag) {
        long result = Native.allocate(handle, bytes, stream, tag);
        Reference.reachabilityFence(this);
        return result;
    }

    /** Like {@link #allocate}, from the overflow. The address is 0 if that has no room. */
    public long allocateOnHost(BlockRequest request) {
        return call(pool -> Native.allocateOnHost(pool, request.bytes(), request.stream(), request.tag()));
    }

    /** Returns the address of an empty, guarded block that can be resized. */
    public long createGrowable(long maxBytes, long stream, int tag) {
        return call(pool -> Native.growableCreate(pool, maxBytes, stream, tag));
    }

    /** Returns what {@link #allocate} would. */
    public long resize(long address, long bytes, long stream, boolean overflows) {
        long result = Native.resize(handle, address, bytes, stream, overflows);
        Reference.reachabilityFence(this);
        return result;
    }

    public long tryReuse(long bytes) {
        long address = Native.tryReuse(handle, bytes);
        Reference.reachabilityFence(this);
        return address;
    }

    /** Like the other frees, returns whether there are log records to collect. */
    public boolean free(long address) {
        return fenced(Native.free(handle, address));
    }

    public boolean freeOn(long address, long stream) {
        return fenced(Native.freeOn(handle, address, stream));
    }

    public boolean freeGuarded(long address) {
        return fenced(Native.freeGuarded(handle, address));
    }

    /** For a pool whose Java side has been collected. */
    public boolean freeUnlessClosed(long address) {
        return !closed && freeGuarded(address);
    }

    private boolean fenced(boolean result) {
        Reference.reachabilityFence(this);
        return result;
    }

    /** Frees a guarded block. Returns the number of a graph's watch, or 0, shifted above {@link Native#HAS_NEWS}. */
    public long freeAndWatch(long address) {
        long result = Native.freeAndWatch(handle, address);
        Reference.reachabilityFence(this);
        return result;
    }

    /** The numbers from {@link #freeAndWatch} whose blocks a graph still holds. */
    public long[] openWatches() {
        return call(Native::openWatches);
    }

    /** Whether a stream is being captured, and a block would fit in what its captures have freed. */
    public boolean fitsInScratch(long bytes, long stream) {
        return fenced(Native.fitsInScratch(handle, bytes, stream));
    }

    /** The start and the end of each page or segment, in order. */
    public long[] pages() {
        return call(pool -> Native.layout(pool, true));
    }

    /** Likewise for each block that is live, or cannot be reused yet. It visits every block. */
    public long[] occupied() {
        return call(pool -> Native.layout(pool, false));
    }

    /** The most that the pool could ever hold. */
    public long capacity() {
        return call(Native::capacity);
    }

    public long sizeOf(long address) {
        long size = Native.sizeOf(handle, address);
        Reference.reachabilityFence(this);
        return size;
    }

    public void useOn(long address, long stream) {
        Native.useOn(handle, address, stream);
        Reference.reachabilityFence(this);
    }

    public boolean isHeld(long address) {
        boolean held = Native.isHeld(handle, address);
        Reference.reachabilityFence(this);
        return held;
    }

    public void fill(long address, byte value) {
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
    public @Nullable String setting(String key) {
        String[] words = settings.split("\0");
        for (int i = 0; i + 1 < words.length; i += 2) {
            if (words[i].equals(key)) {
                return words[i + 1];
            }
        }
        return null;
    }

    public Figures stats() {
        long[] numbers = Native.stats(handle);
        Reference.reachabilityFence(this);
        return new Figures("PoolStats", numbers);
    }

    /** Builds the report of a failure, which visits every block. */
    public RuntimeException explain(long bytes, long neededBytes, boolean injected) {
        return call(pool -> Native.explain(pool, bytes, neededBytes, injected));
    }

    /** Counts a failure, and writes it to the log, the trace and a dump. Returns the dump's file, if there is one. */
    public @Nullable String fail(BlockRequest request, GpuOutOfMemoryException report, @Nullable String budget) {
        String dump = Native.fail(handle, request.bytes(), request.stream(), request.tag(), report.verdict().name(),
                report.liveBytes(), report.idleBytes(), report.deviceFreeBytes(), budget, report.getMessage());
        Reference.reachabilityFence(this);
        return dump;
    }

    /** Null stands for the flight recorder's file. */
    public Path dump(@Nullable Path file) {
        String written = call(pool -> Native.dump(pool, file == null ? null : file.toString()));
        return Path.of(written);
    }

    /** The rows of the table {@code TagUsage}. */
    public long[] liveByTag() {
        return call(Native::liveByTag);
    }

    public long register(long stream) {
        return call(pool -> Native.register(pool, stream));
    }

    public void unregister(long stream) {
        run(pool -> Native.unregister(pool, stream));
    }

    public long beginCapture(long[] streams) {
        Native.nameThread();
        long scope = Native.beginCapture(handle, streams);
        Reference.reachabilityFence(this);
        return scope;
    }

    public void endCapture(long scope) {
        run(pool -> Native.endCapture(pool, scope));
    }

    public void releaseCapture(long scope) {
        run(pool -> Native.releaseCapture(pool, scope));
    }

    public void prepareHeap(long heap) {
        run(pool -> Native.heapPrepare(pool, heap));
    }

    public Figures heapStats(long heap) {
        return new Figures("KernelHeapStats", call(pool -> Native.heapCounters(pool, heap)));
    }

    public void followKernels(long heap) {
        run(pool -> Native.heapFollowKernels(pool, heap));
    }

    public long trim() {
        return call(Native::trim);
    }

    /** Throws if the pool could never sleep. */
    public void requireSleep() {
        run(Native::requireSleep);
    }

    public void setAsleep(boolean asleep) {
        run(pool -> Native.setAsleep(pool, asleep));
    }

    public boolean isAsleep() {
        return call(Native::isAsleep);
    }

    public void tick() {
        run(Native::tick);
    }

    public void injectOutOfMemory(int attempts) {
        run(pool -> Native.injectOutOfMemory(pool, attempts));
    }

    /** Returns a {@code GpuInfo}. */
    public Object device() {
        return call(Native::describeDevice);
    }

    public long limit() {
        return call(Native::limit);
    }

    public long deviceFreeBytes() {
        return call(Native::deviceFreeBytes);
    }

    /** Returns a {@code lazyfree_pool*}, which stops serving when this object is collected. */
    public long lend(Lender lender) {
        long pointer = call(pool -> Native.lend(pool, lender));
        NativeCleaner.dispose(this, NativeCleaner.Kind.LOAN, pointer);
        return pointer;
    }

    public void close() {
        closed = true;
        run(Native::poolClose);
    }

    /** The next growth or remap, as a row of the table {@code PoolEvent}. */
    public long @Nullable [] takeEvent() {
        long[] numbers = Native.takeEvent(handle);
        Reference.reachabilityFence(this);
        return numbers;
    }

    /** For calls that can afford a lambda. */
    <T> T call(LongFunction<T> work) {
        T result = work.apply(handle);
        Reference.reachabilityFence(this);
        return result;
    }

    private void run(LongConsumer work) {
        work.accept(handle);
        Reference.reachabilityFence(this);
    }
}
