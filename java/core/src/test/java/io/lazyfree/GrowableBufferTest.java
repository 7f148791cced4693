package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.Random;
import java.util.logging.Level;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(120)
class GrowableBufferTest {
    private final GpuPool pool = Fixtures.simulated().limit(64 * MIB).build();

    @AfterEach
    void close() {
        pool.close();
    }

    private static void write(GrowableBuffer buffer, long offset, long value) {
        try (DeviceBuffer word = buffer.slice(offset, Long.BYTES)) {
            word.copyFrom(new long[] {value});
        }
    }

    private static long read(GrowableBuffer buffer, long offset) {
        long[] value = new long[1];
        try (DeviceBuffer word = buffer.slice(offset, Long.BYTES)) {
            word.copyTo(value);
        }
        return value[0];
    }

    @Test
    void itGrowsToNearlyTheLimitAndKeepsItsAddressAndBytes() {
        try (GrowableBuffer buffer = pool.growable(1L << 40, GpuStream.DEFAULT, AllocationTag.of("cache"))) {
            long address = buffer.address();
            assertThat(List.of(buffer.size(), pool.stats().reservedBytes())).containsOnly(0L);
            for (long mib = 1; mib <= 60; mib++) {
                buffer.resize(mib * MIB);
                write(buffer, mib * MIB - 8, mib);
            }
            assertThat(pool.liveByTag()).containsExactly(new TagUsage("cache", 60 * MIB, 1));
            assertThatThrownBy(() -> buffer.resize(65 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
            assertThat(List.of(buffer.size(), pool.stats().liveBytes())).containsOnly(60 * MIB);
            buffer.resize(10 * MIB);
            pool.buffer(52 * MIB).close();
            for (long mib = 1; mib <= 10; mib++) {
                assertThat(read(buffer, mib * MIB - 8)).isEqualTo(mib);
            }
            assertThat(buffer.address()).isEqualTo(address);
        }
        assertThat(List.of(pool.stats().liveBytes(), pool.stats().failures())).containsExactly(0L, 1L);
    }

    @Test
    void anOpenSliceKeepsItsBytes() {
        GrowableBuffer buffer = pool.growable(64 * MIB);
        buffer.resize(8 * MIB);
        DeviceBuffer slice = buffer.slice(4 * MIB, MIB);
        DeviceBuffer inner = slice.slice(0, 8);
        assertThatIllegalStateException().isThrownBy(() -> buffer.resize(4 * MIB)).withMessageContaining("slice");
        buffer.resize(5 * MIB);
        slice.close();
        assertThatIllegalStateException().isThrownBy(() -> buffer.resize(4 * MIB));
        assertThatThrownBy(() -> buffer.slice(5 * MIB, 1)).isInstanceOf(IndexOutOfBoundsException.class);
        buffer.close();
        inner.copyFrom(new long[] {1});
        assertThat(pool.stats().liveBytes()).isEqualTo(5 * MIB);
        inner.close();
        assertThat(pool.stats().liveBytes()).isZero();
    }

    @Test
    void misuseIsRefused() {
        assertThatIllegalArgumentException().isThrownBy(() -> pool.growable(-1));
        assertThatIllegalArgumentException().isThrownBy(() -> pool.growable(Long.MAX_VALUE))
                .withMessageContaining("addresses");
        pool.growable(0).close();
        GrowableBuffer buffer = pool.growable(MIB);
        assertThatIllegalArgumentException().isThrownBy(() -> buffer.resize(-1));
        assertThatIllegalArgumentException().isThrownBy(() -> buffer.resize(MIB + 1)).withMessageContaining("maximum");
        assertThatThrownBy(() -> pool.free(buffer.address())).isInstanceOf(InvalidPointerException.class);
        buffer.close();
        buffer.close();
        assertThatIllegalStateException().isThrownBy(() -> buffer.resize(0));
        assertThatIllegalStateException().isThrownBy(buffer::address);
        GrowableBuffer outlasting = pool.growable(MIB);
        pool.close();
        assertThatIllegalStateException().isThrownBy(() -> outlasting.resize(1));
        outlasting.close();
        try (GpuPool plain = Fixtures.simulated().plainSegments(true).build()) {
            assertThatThrownBy(() -> plain.growable(MIB)).isInstanceOf(UnsupportedOperationException.class)
                    .hasMessageContaining("segments");
        }
    }

    @Test
    void aSpillHandlerMayShrinkAnyBufferEvenTheOneThatGrows() {
        try (BufferScope scope = pool.scope()) {
            GrowableBuffer other = scope.growable(64 * MIB);
            GrowableBuffer growing = scope.growable(64 * MIB);
            other.resize(40 * MIB);
            growing.resize(16 * MIB);
            pool.addSpillHandler(needed -> {
                growing.resize(8 * MIB);
                other.resize(other.size() - 2 * MIB);
                return true;
            });
            growing.resize(60 * MIB);
            assertThat(List.of(growing.size(), other.size())).containsExactly(60 * MIB, 4 * MIB);
        }
        assertThat(pool.stats().liveBytes()).isZero();
    }

    @Test
    void threadsResizeAndCopyAtOnce() {
        try (GrowableBuffer buffer = pool.growable(32 * MIB)) {
            Fixtures.inParallel(4, thread -> {
                Random random = new Random(thread);
                for (int round = 0; round < 500; round++) {
                    try (DeviceBuffer word = buffer.slice(random.nextInt(16) * MIB + 8L * thread, 8)) {
                        long[] value = {round};
                        word.copyFrom(value);
                        buffer.resize(random.nextInt(32) * MIB);
                        word.copyTo(value);
                        assertThat(value).containsExactly(round);
                    } catch (IndexOutOfBoundsException tooSmall) {
                        buffer.resize(buffer.maxSize());
                    } catch (IllegalStateException e) {
                        assertThat(e).hasMessageContaining("slice");
                    }
                }
            });
            assertThat(pool.stats().liveBytes()).isEqualTo(buffer.size());
            buffer.resize(0);
        }
    }

    @Test
    void tenThousandCanBeOpen() {
        try (GpuPool ample = Fixtures.simulated().build(); BufferScope scope = ample.scope()) {
            Stream.generate(() -> scope.growable(1L << 30)).limit(10_000).forEach(buffer -> buffer.resize(100));
            assertThat(ample.stats().reservedBytes()).isLessThan(21_000 * MIB);
        }
    }

    @Test
    void oneThatIsDroppedIsReported() {
        try (Fixtures.Log log = new Fixtures.Log(Level.WARNING)) {
            pool.growable(64 * MIB).resize(3 * MIB);
            collectGarbageUntil(() -> log.has("a GrowableBuffer of 3"));
        }
    }
}
