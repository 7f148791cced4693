package io.lazyfree.tasks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GrowableBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Growable buffers and the overflow, in tasks. */
class GrowingTest extends OnSmallPool {
    @Test
    void itCountsAgainstTheBudgetInTheGranulesThatItTakes() {
        Budget tenant = all.child("tenant", 16 * MIB);
        try (BufferScope scope = tenant.scope()) {
            GrowableBuffer buffer = scope.growable(1L << 40);
            assertThat(tenant.usedBytes()).isZero();
            List.of(1L, 2L, 16 * MIB).forEach(buffer::resize);
            assertThatThrownBy(() -> buffer.resize(16 * MIB + 1)).isInstanceOf(GpuOutOfMemoryException.class)
                    .hasMessageContaining("tenant");
            assertThat(List.of(buffer.size(), tenant.usedBytes())).containsOnly(16 * MIB);
            buffer.resize(MIB);
            assertThat(tenant.usedBytes()).isEqualTo(2 * MIB);
            IntStream.range(0, 7).forEach(i -> scope.growable(MIB).resize(4096));
            assertThatThrownBy(() -> scope.growable(MIB).resize(1)).isInstanceOf(GpuOutOfMemoryException.class);
            buffer.resize(2 * MIB);
            assertThat(List.of(tenant.usedBytes(), pool.stats().reservedBytes())).containsOnly(16 * MIB);
        }
    }

    @Test
    void growingWaitsForRoomAndShrinkingMakesIt() {
        for (Budget budget : List.of(all, all.child("tenant", 48 * MIB))) {
            try (BufferScope scope = budget.scope()) {
                GrowableBuffer first = scope.growable(64 * MIB);
                first.resize(40 * MIB);
                Worker<Long> waiter = new Worker<>(() -> whole(budget, own -> {
                    GrowableBuffer second = own.growable(64 * MIB);
                    second.resize(40 * MIB);
                    return second.size();
                })).waiting();
                first.resize(8 * MIB);
                assertThat(waiter.result()).isEqualTo(40 * MIB);
            }
        }
    }

    @Test
    void growingSpillsAStore(@TempDir Path directory) {
        Budget tenant = all.child("tenant", 16 * MIB);
        try (SpillStore store = SpillStore.create(pool, 0, directory); BufferScope scope = tenant.scope()) {
            Spillable table = store.add(marked(scope.buffer(12 * MIB), 5));
            try (GrowableBuffer buffer = scope.growable(16 * MIB)) {
                buffer.resize(16 * MIB);
            }
            try (DeviceBuffer view = table.acquire()) {
                assertThat(markOf(view)).isEqualTo(5);
            }
        }
    }

    @Test
    void theOverflowComesAfterWaitingAndLiftsNoBudget() {
        try (GpuPool small = GpuPool.builder().simulated(1L << 30).limit(16 * MIB).overflow(64 * MIB).build()) {
            Budget budget = Budget.of(small, "job", 32 * MIB);
            setTimeouts(budget, NO_TIMEOUTS);
            Holder holder = hold(budget, 12 * MIB);
            Worker<Long> waiter = new Worker<>(() -> whole(budget, scope -> scope.buffer(12 * MIB).size())).waiting();
            holder.finish();
            assertThat(waiter.result()).isEqualTo(12 * MIB);
            assertThat(small.stats().peakHostBytes()).isZero();

            long onHost = whole(budget, scope -> {
                scope.buffer(12 * MIB);
                scope.buffer(12 * MIB);
                assertThatThrownBy(() -> scope.buffer(12 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
                return small.stats().hostBytes();
            });
            assertThat(onHost).isEqualTo(12 * MIB);
        }
    }
}
