package io.lazyfree.internal.jni;

import java.io.IOException;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * The native methods. Call {@link #load()} before the first.
 *
 * <p>A handle is freed only by {@link NativeCleaner}, once its owner is unreachable. So every call that
 * passes one must be followed by a reachability fence on the owner. Arrays of numbers are read with {@link Figures}.
 */
public final class Native {
    /** In the tag argument of {@link #allocate}: only {@link #freeGuarded} may free the block. */
    public static final int GUARDED = 1 << 16;

    /** In the result of {@link #allocate}: there are events or log records to collect. */
    public static final long HAS_NEWS = 1;

    /** In a negative result of {@link #allocate}, whose higher bits are the bytes needed: a test asked for it. */
    public static final long INJECTED = 2;

    /** In place of a stream: that of the allocation, or for {@link #followUses} the host. */
    public static final long NO_STREAM = -1;

    /** For {@link #cacheRemove}. */
    public static final long ANY_SIZE = -1;

    private static volatile boolean loaded;
    private static volatile @Nullable Runnable logReader;

    private Native() {}

    /** Throws {@link UnsupportedOperationException}, naming the cause, if the library cannot be loaded. */
    public static void load() {
        if (!loaded) {
            loadOnce();
        }
    }

    private static synchronized void loadOnce() {
        if (!loaded) {
            new Loader().load();
            loaded = true;
        }
    }

    private static final class Loader extends NativeLoader implements Runnable {
        Loader() {
            super(Native.class, "lazyfree", "lazyfree.library");
        }

        @Override
        protected void link(String path) {
            System.load(path);
        }

        @Override
        protected void start() {
            Native.start(NativeCleaner.class);
            NativeCleaner.start(this);
        }

        /** Follows the cleaner's work. Not a lambda, since a JVM's first one costs tens of milliseconds. */
        @Override
        public void run() {
            Runnable reader = logReader;
            if (reader != null) {
                reader.run();
            }
        }
    }

    /** Names who collects the log records that arise on the cleaner's thread. */
    public static void setLogReader(Runnable reader) {
        logReader = reader;
    }

    /** Binds the native method of {@link NativeCleaner}, and starts the log. */
    private static native void start(Class<?> cleaner);

    public static native @Nullable String takeLog();

    /** Returns whether to log a warning. Otherwise it is counted in a summary. */
    public static native boolean admitWarning(String pool, String kind, int burst, String text);

    public static native boolean isSuppressing();

    /** Queues the summaries that are not yet due. */
    public static native void flushSummaries();

    /** The names of a table's columns, parted by commas. */
    static native String columns(String table);

    public static native @Nullable RuntimeException reenact(
            String settings, long capacity, long taken, long[] parts, long size, long stream);

    /** Tells call stacks apart without making an object. It gives 0 in a JVM that cannot. */
    public static native long stackFingerprint();

    public static native int tagNamed(String name);

    public static native String tagName(int tag);

    /** Returns a {@code GpuInfo}, or null past the last GPU. */
    public static native @Nullable Object describeGpu(int ordinal);

    static native long poolCreate(String settings);

    static native void poolClose(long pool);

    static native long allocate(long pool, long size, long stream, int tag);

    static native RuntimeException explain(long pool, long size, long needed, boolean injected);

    /** Records a failure with the figures that {@link #explain} gave, and returns the dump's file if there is one. */
    static native @Nullable String fail(long pool, long size, long stream, int tag, String verdict, long live,
            long idle, long deviceFree, @Nullable String budget, String message);

    /** Null stands for the flight recorder's file. Returns the file that was written. */
    static native String dump(long pool, @Nullable String file);

    static native String poolName(long pool);

    static native long tryReuse(long pool, long size);

    /** Like the other frees, returns whether there are log records to collect. */
    static native boolean free(long pool, long address);

    static native boolean freeOn(long pool, long address, long stream);

    static native boolean freeGuarded(long pool, long address);

    /** Returns the number of a graph's watch, or 0, shifted above {@link #HAS_NEWS}. */
    static native long freeAndWatch(long pool, long address);

    static native long[] openWatches(long pool);

    static native boolean fitsInScratch(long pool, long size, long stream);

    static native long[] layout(long pool, boolean pages);

    static native long capacity(long pool);

    static native long spillBegin(int handlers, long shortage);

    static native int spillFirst(long loop);

    static native int spillAnswered(long loop, boolean claimed, long freed);

    static native int spillRefused(long loop, long pool, long shortage);

    static native long spillEnd(long loop, boolean served);

    static native long sizeOf(long pool, long address);

    static native void useOn(long pool, long address, long stream);

    static native boolean isHeld(long pool, long address);

    static native long register(long pool, long stream);

    static native void unregister(long pool, long stream);

    /**
     * Precedes a call that only the thread which opened a capture scope may make. Native code knows a virtual
     * thread by its carrier otherwise, and that changes whenever the thread parks.
     */
    static void nameThread() {
        mount(Thread.currentThread().getId());
    }

    private static native void mount(long thread);

    static native long beginCapture(long pool, long[] streams);

    static native void endCapture(long pool, long scope);

    static native void releaseCapture(long pool, long scope);

    static native long trim(long pool);

    /** Returns an address, or 0 if the overflow has no room. Either may have the bit {@link #HAS_NEWS}. */
    static native long allocateOnHost(long pool, long size, long stream, int tag);

    static native long growableCreate(long pool, long max, long stream, int tag);

    /** Returns what {@link #allocate} would. */
    static native long resize(long pool, long address, long size, long stream, boolean overflows);

    static native void requireSleep(long pool);

    static native void setAsleep(long pool, boolean asleep);

    static native boolean isAsleep(long pool);

    static native void tick(long pool);

    static native void injectOutOfMemory(long pool, int count);

    static native long limit(long pool);

    static native long deviceFreeBytes(long pool);

    static native Object describeDevice(long pool);

    static native long[] stats(long pool);

    static native long[] liveByTag(long pool);

    static native long @Nullable [] takeEvent(long pool);

    static native void fill(long pool, long address, byte value);

    static native long transfersCreate(long pool);

    static native void transfersClose(long transfers);

    /** Here and below, a range begins with a pool's transfers, a block, an offset, and the block's own stream. */
    static native void copyArray(long transfers, long address, long offset, long own, Object array, char element,
            int index, int count, boolean toDevice);

    static native void copyBuffer(long transfers, long address, long offset, long own, ByteBuffer buffer, int position,
            int length, boolean toDevice);

    static native void copyAddress(
            long transfers, long address, long offset, long own, long host, long length, boolean toDevice);

    /** Returns a ticket. The owner is the transfers of the pool that knows the stream. */
    static native long queueFill(
            long owner, long stream, long transfers, long address, long offset, long own, byte value, long length);

    static native long queueCopy(long owner, long stream, long transfers, long address, long offset, long own,
            long sourceTransfers, long sourceAddress, long sourceOffset, long sourceOwn, long length);

    static native boolean isDone(long transfers, long ticket);

    static native void await(long transfers, long ticket);

    static native void awaitOn(long transfers, long ticket, long owner, long stream);

    static native void followUses(long transfers, long address, long stream);

    static native void useAnywhere(long transfers, long address);

    static native ByteBuffer viewCreate(long transfers, long address, long offset, int length, long[] lease);

    public static native void viewDispose(long lease);

    static native long fileCreate(String directory) throws IOException;

    static native void fileWrite(long file, long position, byte[] bytes, int length) throws IOException;

    static native void fileRead(long file, long position, byte[] bytes, int length) throws IOException;

    static native void fileDiscard(long file, long position, long length);

    static native void fileTruncate(long file, long length);

    static native void fileClose(long file);

    public static native long cacheCreate(long maxBytes);

    public static native boolean cacheAdd(long cache, long address, long size);

    public static native long cacheTakeExact(long cache, long size);

    public static native long cacheTakeAtLeast(long cache, long least, long[] size);

    public static native boolean cacheRemove(long cache, long address, long size);

    public static native long cacheEvict(long cache, boolean onlyExcess, long[] size);

    public static native void cacheClose(long cache);

    public static native long[] cacheBlocks(long cache);

    public static native long[] cacheStats(long cache);

    static native long lend(long pool, Lender lender);

    public static native boolean askHandler(long pointer, long number, long needed);

    public static native long beginTally(long pointer);

    public static native int endTally(long pointer, long tally);

    /** Runs what {@link Lender#guarded} was given, on that thread and during that call. */
    public static native void runGuarded(long work);

    public static native long handler(long pointer);

    public static native long defaultHandler(int ordinal);

    public static native String heapHeader();

    public static native String heapTag(long bytes);

    static native void heapPrepare(long pool, long heap);

    static native long[] heapCounters(long pool, long heap);

    static native void heapFollowKernels(long pool, long heap);
}
