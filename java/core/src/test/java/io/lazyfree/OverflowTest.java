package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.util.List;
import java.util.logging.Level;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class OverflowTest {
    private final GpuPool pool = Fixtures.simulated().limit(8 * MIB).option("overflow", "16m").build();

    @AfterEach
    void close() {
        pool.close();
    }

    /** Fills the device, with a handler that can give half of it back. */
    private void fillWithHalfToSpare() {
        pool.allocate(4 * MIB);
        DeviceBuffer spare = pool.buffer(4 * MIB);
        pool.addSpillHandler(needed -> {
            long before = pool.stats().liveBytes();
            spare.close();
            return pool.stats().liveBytes() < before;
        });
    }

    @Test
    void itComesAfterSpillingAndWarnsOnce() {
        fillWithHalfToSpare();
        try (Fixtures.Log log = new Fixtures.Log(Level.WARNING); BufferScope scope = pool.scope()) {
            scope.buffer(4 * MIB);
            assertThat(List.of(pool.stats().spills(), pool.stats().hostBytes())).containsExactly(1L, 0L);
            assertThat(scope.tryBuffer(MIB)).isEmpty();
            int[] read = new int[1];
            DeviceBuffer onHost = scope.buffer(10 * MIB);
            onHost.copyFrom(new int[] {7});
            scope.bufferAsync(2 * MIB).join();
            scope.growable(8 * MIB).resize(4 * MIB);
            onHost.copyTo(read);
            assertThat(read).containsExactly(7);
            assertThat(log.messages()).singleElement().asString().contains("overflow to the host");
            PoolStats stats = pool.stats();
            assertThat(List.of(stats.reservedBytes(), stats.hostBytes(), stats.failures()))
                    .containsExactly(8 * MIB, 16 * MIB, 0L);
            assertThatThrownBy(() -> scope.buffer(2 * MIB)).isInstanceOf(GpuOutOfMemoryException.class)
                    .hasMessageContaining("overflow 16");
        }
        pool.trim();
        assertThat(List.of(pool.stats().hostBytes(), pool.stats().failures())).containsExactly(0L, 1L);
    }

    @Test
    void itHidesNoInjectedFailureAndNoErrorOfAHandler() {
        pool.injectOutOfMemory(1);
        assertThatThrownBy(() -> pool.allocate(MIB)).isInstanceOf(GpuOutOfMemoryException.class);
        pool.allocate(8 * MIB);
        pool.addSpillHandler(needed -> {
            throw new IllegalStateException("the disk is full");
        });
        assertThatThrownBy(() -> pool.allocate(MIB)).hasMessage("the disk is full");
        assertThat(pool.stats().peakHostBytes()).isZero();
    }

    @Test
    void nativeCodeSpillsAndThenOverflows() throws IOException, InterruptedException {
        NativeClient.load();
        long pointer = NativeInterop.poolPointer(pool);
        fillWithHalfToSpare();
        long growable = NativeClient.growable(pointer, 64 * MIB);
        assertThat(NativeClient.resize(pointer, growable, 4 * MIB)).isZero();
        assertThat(List.of(pool.stats().spills(), pool.stats().hostBytes())).containsExactly(1L, 0L);
        assertThat(NativeClient.resize(pointer, growable, 8 * MIB)).isZero();
        assertThat(NativeClient.allocateOnANewThread(pointer, 12 * MIB)).isPositive();
        assertThat(pool.stats().hostBytes()).isEqualTo(16 * MIB);
        assertThat(NativeClient.resize(pointer, growable, 10 * MIB)).isEqualTo(NativeClient.OUT_OF_MEMORY);
        assertThat(List.of(pool.sizeOf(growable), pool.stats().failures())).containsExactly(8 * MIB, 1L);
    }
}
