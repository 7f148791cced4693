package org.apache.sysds.runtime.instructions.gpu.context;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.systemds.internal.AgentOptions;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import jcuda.CudaException;
import jcuda.Pointer;
import org.apache.sysds.api.DMLScript;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** SystemDS's real manager over our two classes, on the simulated device. */
class AllocatorTest {
    private static final long MIB = 1 << 20;

    private GpuPool pool;
    private GPUMemoryManager manager;
    private GPULazyCudaFreeMemoryManager lazy;
    private LazyFreeAllocator allocator;

    private void start(String text) {
        AgentOptions options = AgentOptions.parse(text);
        options.makeCurrent();
        DMLScript.STATISTICS = true;
        pool = options.poolFor(0).simulated(1024 * MIB).build();
        manager = Engine.manager("cuda");
        lazy = manager.lazyCudaFreeMemoryManager;
        allocator = new LazyFreeAllocator(pool, lazy, options);
        Engine.set(manager, "allocator", allocator);
    }

    @AfterEach
    void close() {
        pool.close();
    }

    private void useAndFree(long size) {
        manager.free("op", manager.malloc("op", size, false), false);
    }

    @Test
    void idlePointersGoBackToTheHeapBeforeThePoolGrows() {
        start("");
        for (long size = 100 * MIB; size > 50 * MIB; size -= MIB + 8) {
            useAndFree(size);
        }
        assertThat(pool.stats().peakReservedBytes()).isEqualTo(100 * MIB);
        assertThat(allocator.report(0))
                .contains("reuse:\t\t49 of 50", "peak live:\t100 MiB", "peak reserved:\t100 MiB", "driver calls:");

        manager.clearTemporaryMemory();
        LazyFreeAllocator.scriptEnded(manager);
        assertThat(pool.stats().reservedBytes()).isZero();
    }

    @ParameterizedTest
    @CsvSource({"limit=200m, 170", "limit=2g, 994", "'mode=cache,limit=200m', 170"})
    void availableMemoryCountsIdlePointersAsFree(String options, long mebibytes) {
        start(options);
        manager.malloc("op", 30 * MIB, false);
        useAndFree(50 * MIB);
        long expected = (long) (mebibytes * MIB * DMLScript.GPU_MEMORY_UTILIZATION_FACTOR);
        assertThat(allocator.getAvailableMemory()).isEqualTo(expected);
        assertThat(List.of(allocator.canAllocate(expected), allocator.canAllocate(expected + 1)))
                .containsExactly(true, false);
    }

    @Test
    void onlyOutOfMemoryBecomesACudaException() {
        start("limit=8m");
        assertThatThrownBy(() -> allocator.allocate(new Pointer(), 9 * MIB))
                .isInstanceOf(CudaException.class).hasCauseInstanceOf(GpuOutOfMemoryException.class);
        pool.close();
        assertThatIllegalStateException().isThrownBy(() -> allocator.allocate(new Pointer(), 8));
    }

    @Test
    void aRefusalThatTheEngineOvercomesIsNoFailure(@TempDir Path folder) {
        start("flightRecorder=" + folder);
        pool.injectOutOfMemory(1);
        useAndFree(MIB);
        assertThat(List.of(pool.stats().outOfMemoryErrors(), pool.stats().failures())).containsExactly(1L, 0L);
        assertThat(folder).isEmptyDirectory();
        assertThat(pool.name()).isEqualTo("systemds-gpu0");
    }

    @Test
    void emptyBlocksAreToldApart() {
        start("");
        List<Pointer> empty = List.of(manager.malloc("op", 0, true), manager.malloc("op", 0, true));
        empty.forEach(pointer -> manager.free("op", pointer, true));
        assertThat(pool.stats().frees()).isEqualTo(2);
    }

    @Test
    void inCacheModeTheLongestIdlePointersGoBackToTheDriver() {
        start("mode=cache,cacheLimit=25m");
        IntStream.rangeClosed(10, 13).forEach(mebibytes -> useAndFree(mebibytes * MIB));
        assertThat(lazy.getTotalMemoryAllocated()).isEqualTo(25 * MIB).isEqualTo(pool.stats().reservedBytes());
        assertThat(manager.allPointers.keySet()).isEqualTo(lazy.getAllPointers());
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "mode=cache,cacheLimit=4m"})
    void threadsNeverShareOrLoseAPointer(String options) {
        start(options);
        Set<Pointer> inUse = ConcurrentHashMap.newKeySet();
        IntStream.range(0, 6).mapToObj(thread -> CompletableFuture.runAsync(() -> {
            Random random = new Random(thread);
            List<Pointer> mine = new ArrayList<>();
            for (int step = 0; step < 5000 || !mine.isEmpty(); step++) {
                if (step < 5000 && mine.size() <= random.nextInt(8)) {
                    mine.add(manager.malloc("op", random.nextInt(1, 40) * 50_000L, false));
                    assertThat(inUse.add(mine.get(mine.size() - 1))).isTrue();
                } else {
                    inUse.remove(mine.get(0));
                    manager.free("op", mine.remove(0), step % 10 == 0);
                }
                if (step % 500 == 0) {
                    lazy.clearAll();
                }
            }
        }, task -> new Thread(task).start())).toList().forEach(CompletableFuture::join);

        assertThat(manager.allPointers.keySet()).isEqualTo(lazy.getAllPointers());
        lazy.clearAll();
        assertThat(pool.stats().liveBytes()).isZero();
    }
}
