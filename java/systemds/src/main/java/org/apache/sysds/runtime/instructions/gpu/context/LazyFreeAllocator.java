package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.ByteSize;
import io.lazyfree.CacheStats;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.PoolStats;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.buffers.BufferPool;
import io.lazyfree.internal.buffers.Failure;
import io.lazyfree.internal.buffers.NoRoom;
import io.lazyfree.internal.buffers.Tag;
import io.lazyfree.internal.jni.BlockRequest;
import io.lazyfree.jcuda.internal.Fields;
import io.lazyfree.systemds.internal.AgentOptions;
import io.lazyfree.systemds.internal.Reports;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicLong;
import jcuda.CudaException;
import jcuda.Pointer;
import jcuda.runtime.JCuda;
import org.apache.sysds.api.DMLScript;
import org.jspecify.annotations.NullMarked;

/** Takes the place of {@code CudaMemoryAllocator}. The agent makes {@link GPUMemoryManager} call the static methods. */
@NullMarked
final class LazyFreeAllocator implements GPUMemoryAllocator {
    private final GpuPool pool;
    private final LazyFreeCache cache;
    private final AgentOptions options;
    private final BufferPool buffers;
    /** The engine evicts and tries again, so a refusal is no failure until it gives up. */
    private final ThreadLocal<Failure> lastRefusal = new ThreadLocal<>();
    private final AtomicLong peakLiveBytes = new AtomicLong();
    /** How many more bytes can be handed out before live memory can have passed its peak. */
    private final AtomicLong belowPeak = new AtomicLong();

    LazyFreeAllocator(GpuPool pool, GPULazyCudaFreeMemoryManager lazy, AgentOptions options) {
        this.pool = pool;
        this.cache = lazy.cache;
        this.options = options;
        this.buffers = Facades.unwrap(pool).buffers();
        lazy.allocator = this;
    }

    /** Called from the manager's constructor, with its device current and its cache made. */
    static GPUMemoryAllocator create(GPUMemoryManager manager) {
        int[] device = {0};
        JCuda.cudaGetDevice(device);
        AgentOptions options = AgentOptions.current();
        GpuPool pool = options.openPool(device[0]);
        LazyFreeAllocator allocator = new LazyFreeAllocator(pool, manager.lazyCudaFreeMemoryManager, options);
        Reports.add(() -> DMLScript.STATISTICS ? allocator.report(device[0]) : "");
        return allocator;
    }

    /** Called when the manager has freed what a script left behind. */
    static void scriptEnded(GPUMemoryManager manager) {
        if (manager.allocator instanceof LazyFreeAllocator allocator) {
            allocator.pool.trim();
        }
    }

    /** Is given the exception that the manager is about to throw, when its last try has failed with all evicted. */
    static Throwable gaveUp(Throwable thrown, GPUMemoryManager manager) {
        Failure failure = manager.allocator instanceof LazyFreeAllocator allocator ? allocator.lastRefusal.get() : null;
        if (failure != null) {
            failure.record();
            thrown.addSuppressed(failure.exception());
        }
        return thrown;
    }

    @Override
    public void allocate(Pointer devPtr, long size) {
        // The manager keys its books by pointer, so even an empty block needs an address of its own.
        Fields.fill(devPtr, obtain(size == 0 ? 1 : size));
        if (DMLScript.STATISTICS) {
            notePeak(size);
        }
    }

    private long obtain(long size) {
        if (!options.cacheOnly()) {
            long address = pool.tryReuse(size);
            if (address != 0) {
                return address;
            }
            cache.clear();
        }
        try {
            return buffers.allocateOnce(size, 0, Tag.NONE);
        } catch (NoRoom refusal) {
            Failure failure = buffers.explain(new BlockRequest(size, 0, 0), refusal);
            if (!(failure.exception() instanceof GpuOutOfMemoryException report)) {
                throw failure.exception();
            }
            lastRefusal.set(failure);
            // SystemDS takes this class, and only this, as its cue to evict.
            throw new CudaException(report.getMessage(), report);
        }
    }

    @Override
    public void free(Pointer devPtr) {
        pool.free(Fields.handle(devPtr));
    }

    @Override
    public boolean canAllocate(long size) {
        // Asking the device takes microseconds, and is needless when idle memory is enough.
        return size <= available(0) || size <= getAvailableMemory();
    }

    @Override
    public long getAvailableMemory() {
        return available(pool.deviceFreeBytes());
    }

    private long available(long deviceFree) {
        PoolStats stats = pool.stats();
        long live = liveBytes(stats);
        long bytes = Math.min(pool.limit() - live, deviceFree + stats.reservedBytes() - live);
        return (long) (Math.max(bytes, 0) * DMLScript.GPU_MEMORY_UTILIZATION_FACTOR);
    }

    /** Pointers in the cache are live to the pool, but idle to the engine. */
    private long liveBytes(PoolStats stats) {
        return Math.max(stats.liveBytes() - cache.stats().bytesHeld(), 0);
    }

    /** Follows the handing out of a block. It reads the counters only if there may be a new peak. */
    void notePeak(long size) {
        if (belowPeak.addAndGet(-size) < 0) {
            long live = liveBytes(pool.stats());
            belowPeak.set(peakLiveBytes.accumulateAndGet(live, Math::max) - live);
        }
    }

    String report(int device) {
        PoolStats stats = pool.stats();
        CacheStats cached = cache.stats();
        long requests = cached.exactHits() + stats.allocations();
        long reused = cached.exactHits() + stats.reuses();
        String prefix = "lazyfree GPU " + device;
        return String.format(Locale.ROOT, "%s reuse:\t\t%d of %d allocations (%.1f%%).%n",
                        prefix, reused, requests, 100.0 * reused / Math.max(requests, 1))
                + String.format("%s peak live:\t%s.%n", prefix, ByteSize.format(peakLiveBytes.get()))
                + String.format("%s peak reserved:\t%s (now %s).%n",
                        prefix, ByteSize.format(stats.peakReservedBytes()), ByteSize.format(stats.reservedBytes()))
                + String.format(Locale.ROOT, "%s driver calls:\t%d.%n", prefix, stats.driverCalls());
    }
}
