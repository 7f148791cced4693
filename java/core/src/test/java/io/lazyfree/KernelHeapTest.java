package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class KernelHeapTest {
    private static final int MIB = 1 << 20;

    private final GpuPool pool = GpuPool.builder().simulated(1024 * MIB).limit(8 * MIB).build();

    @AfterEach
    void closePool() {
        pool.close();
    }

    @Test
    void isPreparedAsTheHeaderDemands() {
        try (KernelHeap heap = KernelHeap.create(pool, MIB)) {
            byte[] start = new byte[8192 + MIB / 64];
            Fixtures.copy(pool, heap.handle(), 0, ByteBuffer.wrap(start), false);
            ByteBuffer words = ByteBuffer.wrap(start).order(ByteOrder.LITTLE_ENDIAN);
            assertThat(KernelHeap.header())
                    .contains("struct Heap", "8192 + bytes / 64", String.format("kMagic = 0x%X", words.getLong()));
            assertThat(words.getLong()).isEqualTo(MIB);
            assertThat(Arrays.copyOfRange(start, words.position(), start.length)).containsOnly(0);
        }
    }

    @Test
    void readsTheCountersThatKernelsKeep() {
        try (KernelHeap heap = KernelHeap.create(pool, MIB)) {
            ByteBuffer row = ByteBuffer.allocate(48).order(ByteOrder.LITTLE_ENDIAN);
            row.asLongBuffer().put(new long[] {7, 5, 1, 2, 3, 64});
            Fixtures.copy(pool, heap.handle(), 256, row, true);
            assertThat(heap.stats()).hasToString("KernelHeapStats[liveBytes=64, allocations=7, frees=5, "
                    + "failedAllocations=1, doubleFrees=2, invalidFrees=3]");
        }
    }

    @Test
    void onlyClosingReturnsItToThePool() {
        KernelHeap heap = KernelHeap.create(pool, 8 * MIB);
        assertThat(pool.liveByTag()).containsExactly(new TagUsage("kernel heap", 8 * MIB, 1));
        assertThatThrownBy(() -> pool.free(heap.handle())).isInstanceOf(InvalidPointerException.class);
        assertThatThrownBy(() -> KernelHeap.create(pool, MIB)).isInstanceOf(GpuOutOfMemoryException.class);
        heap.close();

        try (KernelHeap next = KernelHeap.create(pool, 8 * MIB)) {
            heap.close();
            assertThat(pool.sizeOf(next.handle())).isEqualTo(8 * MIB);
            assertThatIllegalStateException().isThrownBy(heap::handle).withMessage("the kernel heap is closed");
            assertThatIllegalStateException().isThrownBy(heap::stats).withMessage("the kernel heap is closed");
        }
        assertThat(pool.stats().liveBytes()).isZero();
    }

    @Test
    void asksSpillHandlersForRoom() {
        long block = pool.allocate(8 * MIB);
        pool.addSpillHandler(needed -> {
            pool.free(block);
            return true;
        });
        try (KernelHeap heap = KernelHeap.create(pool, 4 * MIB)) {
            assertThat(pool.stats().liveBytes()).isEqualTo(pool.sizeOf(heap.handle()));
        }
    }

    @Test
    void refusesSizesOutOfRange() {
        for (long bytes : new long[] {-1, 0, 65535, (512L << 30) + 1}) {
            assertThatIllegalArgumentException().isThrownBy(() -> KernelHeap.create(pool, bytes))
                    .withMessageContaining(Long.toString(bytes));
        }
        assertThat(pool.stats().allocations()).isZero();
        KernelHeap.create(pool, 65536).close();
    }

    @Test
    void closingThePoolClosesIt() {
        KernelHeap heap = KernelHeap.create(pool, MIB);
        pool.close();
        assertThatIllegalStateException().isThrownBy(heap::handle).withMessage("the pool is closed");
        assertThatIllegalStateException().isThrownBy(heap::stats).withMessage("the pool is closed");
        assertThatIllegalStateException().isThrownBy(() -> KernelHeap.create(pool, MIB));
        heap.close();
    }

    @Test
    void canBeMadeAndClosedWhileAnotherStreamIsCaptured() {
        KernelHeap heap = KernelHeap.create(pool, MIB);
        try (GpuStream stream = pool.register(0x1000); CaptureScope scope = pool.beginCapture(stream)) {
            KernelHeap.create(pool, MIB).close();
            heap.close();
            scope.endCapture();
        }
        assertThat(pool.stats().liveBytes()).isZero();
    }
}
