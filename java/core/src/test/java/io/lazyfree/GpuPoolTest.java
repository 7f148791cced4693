package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class GpuPoolTest {
    @Test
    void countsWhatItDoes() {
        try (GpuPool pool = simulated().limit(64 * MIB).build()) {
            long first = pool.allocate(3 * MIB + 1);
            assertThat(pool.sizeOf(first)).isEqualTo(3 * MIB + 1);
            pool.free(first);
            assertThat(pool.allocate(MIB + 5)).isEqualTo(first);

            assertThat(pool.stats()).returns(MIB + 5, PoolStats::liveBytes).returns(4 * MIB, PoolStats::reservedBytes)
                    .returns(3 * MIB + 1, PoolStats::peakLiveBytes).returns(2L, PoolStats::allocations)
                    .returns(1L, PoolStats::frees).returns(1L, PoolStats::reuses).returns(6L, PoolStats::driverCalls);
            assertThat(pool.trim()).isEqualTo(2 * MIB);
            assertThat(pool.stats().peakReservedBytes()).isEqualTo(4 * MIB);
            assertThat(pool.limit()).isEqualTo(64 * MIB);
            assertThat(pool.deviceFreeBytes()).isEqualTo(pool.device().totalBytes() - 2 * MIB);
            pool.free(first);
        }
    }

    @ParameterizedTest
    @EnumSource
    void misuseThrowsAndChangesNothing(AllocationStrategy strategy) {
        try (GpuPool pool = simulated().strategy(strategy).build(); GpuPool other = simulated().build()) {
            pool.addSpillHandler(bytes -> {
                throw new AssertionError("spilled");
            });
            long live = pool.allocate(4096);
            long freed = pool.allocate(4096);
            pool.free(freed);
            pool.free(pool.allocate(0));

            assertThatThrownBy(() -> pool.free(freed)).isInstanceOfSatisfying(
                    DoubleFreeException.class, e -> assertThat(e.address()).isEqualTo(freed));
            for (long address : new long[] {live + 256, other.allocate(4096), 0xdead00, -256}) {
                assertThatThrownBy(() -> pool.free(address)).isInstanceOf(InvalidPointerException.class);
            }
            assertThatIllegalArgumentException().isThrownBy(() -> pool.allocate(-4)).withMessageContaining("-4");
            assertThatIllegalArgumentException().isThrownBy(() -> pool.allocate(Long.MIN_VALUE));
            assertThatThrownBy(() -> pool.allocate(Long.MAX_VALUE)).isInstanceOf(GpuOutOfMemoryException.class);

            assertThat(pool.stats()).returns(4096L, PoolStats::liveBytes).returns(2L, PoolStats::allocations)
                    .returns(1L, PoolStats::doubleFrees).returns(4L, PoolStats::invalidFrees);
        }
    }

    @Test
    void aClosedPoolRefusesEverything() {
        GpuPool pool = simulated().build();
        GpuStream stream = pool.register(0x1000);
        long address = pool.allocate(8);
        pool.close();
        pool.close();
        stream.close();
        for (Runnable call : List.<Runnable>of(() -> pool.allocate(8), () -> pool.allocate(0), () -> pool.free(address),
                () -> pool.free(0), () -> pool.sizeOf(address), () -> pool.tryReuse(8), () -> pool.register(0x2000),
                () -> pool.allocate(8, GpuStream.PER_THREAD), () -> pool.buffer(8), pool::trim, pool::stats)) {
            assertThatIllegalStateException().isThrownBy(call::run).withMessage("the pool is closed");
        }
    }

    @Test
    void eachCallThatRacesWithCloseCompletesOrSaysClosed() {
        for (int round = 0; round < 50; round++) {
            GpuPool pool = simulated().build();
            AtomicInteger progress = new AtomicInteger();
            Fixtures.inParallel(4, thread -> assertThatIllegalStateException().isThrownBy(() -> {
                while (true) {
                    pool.free(pool.allocate(1 + progress.get() * 9973L, GpuStream.of(thread)));
                    pool.buffer(64).close();
                    if (progress.incrementAndGet() == 200) {
                        pool.close();
                    }
                }
            }).withMessage("the pool is closed"));
        }
    }

    @Test
    void memoryMovesBetweenStreamsAndARegistrationEnds() {
        try (GpuPool pool = simulated().limit(8 * MIB).build()) {
            GpuStream first = pool.register(0x1000);
            GpuStream second = GpuStream.of(0x2000);
            long address = pool.allocate(8 * MIB, first);
            pool.useOn(address, second);
            first.close();
            first.close();
            assertThatIllegalStateException().isThrownBy(() -> pool.free(address, first));
            pool.free(address, second);
            assertThat(pool.allocate(8 * MIB, GpuStream.PER_THREAD)).isEqualTo(address);
            assertThatIllegalArgumentException().isThrownBy(() -> GpuStream.of(-1));
            pool.free(address);
        }
    }

    @Test
    void aCaptureScopeHoldsItsMemoryUntilItIsClosed() {
        try (GpuPool pool = simulated().limit(8 * MIB).build(); GpuStream stream = pool.register(0x1000)) {
            CaptureScope scope = pool.beginCapture(stream);
            long seen = pool.allocate(8 * MIB, stream);
            pool.free(seen);
            scope.endCapture();
            assertThatThrownBy(() -> pool.allocate(8 * MIB, stream)).isInstanceOf(GpuOutOfMemoryException.class);
            scope.close();
            scope.close();
            pool.free(pool.allocate(8 * MIB, stream));
        }
    }

    @Test
    void aWarmPairMakesNoGarbage() {
        AllocationTag tag = AllocationTag.of("warm");
        try (GpuPool pool = simulated().build(); GpuStream stream = pool.register(0x1000)) {
            long garbage = -1;
            for (int round = 0; round < 3; round++) {
                long before = Heap.allocatedBytes();
                for (int i = 1; i < 10_000; i++) {
                    pool.free(pool.allocate(i * 1000L));
                    pool.free(pool.allocate(i, stream, tag), stream);
                }
                garbage = Heap.allocatedBytes() - before;
            }
            assertThat(garbage).as("bytes for 20,000 pairs").isLessThan(1000);
        }
    }

    @Test
    void withoutAGpuThereIsAnErrorAndNoFallback() {
        assumeTrue(Gpus.whyUnavailable().isPresent(), "needs a machine without a GPU");
        assertThatThrownBy(() -> GpuPool.onDevice(0)).isInstanceOfSatisfying(GpuDriverException.class, e -> {
            assertThat(e.name()).startsWith("CUDA_ERROR_");
            assertThat(e.isFatal()).isFalse();
        });
    }
}
