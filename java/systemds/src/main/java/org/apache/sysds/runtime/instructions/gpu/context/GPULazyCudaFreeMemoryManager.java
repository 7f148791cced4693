package org.apache.sysds.runtime.instructions.gpu.context;

import io.lazyfree.DoubleFreeException;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.jcuda.internal.Fields;
import io.lazyfree.systemds.internal.AgentOptions;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import jcuda.Pointer;
import org.apache.sysds.api.DMLScript;
import org.apache.sysds.utils.GPUStatistics;
import org.jspecify.annotations.NullMarked;
import org.jspecify.annotations.Nullable;

/**
 * Takes the place of SystemDS's class of the same name: the pointers that the engine has freed and
 * may want again, kept in a {@link LazyFreeCache}.
 *
 * <p>It is thread-safe and has no lock of its own, so that it cannot deadlock with
 * {@link GPUMemoryManager#guardedCudaFree(Pointer)}, which calls back into it.
 */
@NullMarked
public class GPULazyCudaFreeMemoryManager {
    final LazyFreeCache cache;
    @Nullable LazyFreeAllocator allocator;

    private final GPUMemoryManager gpuManager;

    /** A plain pointer is made anew from its address. One of a subclass would not equal that, and is kept. */
    private final Map<Long, Pointer> subclassed = new ConcurrentHashMap<>();

    /**
     * Creates an empty cache.
     *
     * @param gpuManager frees the pointers that leave the cache unused
     */
    @SuppressWarnings("this-escape") // The cache calls back only when a pointer is evicted.
    public GPULazyCudaFreeMemoryManager(GPUMemoryManager gpuManager) {
        this.gpuManager = gpuManager;
        long budget = AgentOptions.current().cacheBudget("cuda".equals(DMLScript.GPU_MEMORY_ALLOCATOR));
        this.cache = LazyFreeCache.create(budget, (address, size) -> this.gpuManager.guardedCudaFree(taken(address)));
    }

    /**
     * Takes a pointer of exactly this size.
     *
     * @param opcode the instruction that asks
     * @param size the bytes
     * @return the pointer, or null
     */
    public @Nullable Pointer getRmvarPointer(@Nullable String opcode, long size) {
        long address = cache.takeExact(size);
        if (address == 0) {
            return null;
        }
        if (DMLScript.STATISTICS && allocator != null) {
            allocator.notePeak(size);
        }
        return reused(address);
    }

    /**
     * Takes the smallest pointer of at least this size.
     *
     * @param opcode the instruction that asks
     * @param minSize the bytes
     * @return the pointer, or null
     */
    public @Nullable Pointer getRmvarPointerMinSize(@Nullable String opcode, long minSize) {
        LazyFreeCache.Block block = cache.takeAtLeast(Math.max(minSize, 0));
        return block == null ? null : reused(block.address());
    }

    /**
     * Keeps a freed pointer.
     *
     * @param size its bytes
     * @param toFree the pointer
     * @throws RuntimeException if it is already here, under any size
     */
    public void add(long size, Pointer toFree) {
        long address = Fields.handle(toFree);
        if (toFree.getClass() != Pointer.class && address != 0) {
            subclassed.putIfAbsent(address, toFree);
        }
        try {
            cache.add(address, size);
        } catch (DoubleFreeException e) {
            throw new RuntimeException("GPU : Internal state corrupted, double free", e);
        }
    }

    /**
     * Forgets a pointer without freeing it.
     *
     * @param size its bytes
     * @param ptr the pointer
     */
    public void removeIfPresent(long size, Pointer ptr) {
        long address = Fields.handle(ptr);
        if (cache.remove(address, size) && !subclassed.isEmpty()) {
            subclassed.remove(address);
        }
    }

    /** Frees every pointer. */
    public void clearAll() {
        cache.clear();
    }

    /** {@return a new set of the pointers that are here} */
    public Set<Pointer> getAllPointers() {
        Set<Pointer> pointers = new HashSet<>();
        for (LazyFreeCache.Block block : cache.blocks()) {
            pointers.add(subclassed.getOrDefault(block.address(), Fields.fill(new Pointer(), block.address())));
        }
        return pointers;
    }

    /** {@return how many pointers are here} */
    public int getNumPointers() {
        return Math.toIntExact(cache.stats().pointersHeld());
    }

    /** {@return the bytes of all pointers that are here} */
    public long getTotalMemoryAllocated() {
        return cache.stats().bytesHeld();
    }

    private Pointer reused(long address) {
        if (DMLScript.STATISTICS) {
            GPUStatistics.cudaAllocReuseCount.increment();
        }
        return taken(address);
    }

    private Pointer taken(long address) {
        Pointer original = subclassed.isEmpty() ? null : subclassed.remove(address);
        return original != null ? original : Fields.fill(new Pointer(), address);
    }
}
