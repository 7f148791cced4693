package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static io.lazyfree.Await.collectGarbageUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.CaptureScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuOutOfMemoryException.Verdict;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.tasks.PoolTasks;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class BudgetTest extends OnSmallPool {
    private final Budget tenant = all.child("tenant", 32 * MIB);

    @Test
    void aBlockCountsAtEveryLevelUntilItsLastViewCloses() {
        Budget job = tenant.child("job", 16 * MIB);
        DeviceBuffer row = whole(job, scope -> {
            scope.buffer(1000);
            return scope.keep(scope.buffer(8 * MIB).slice(256, 256));
        });
        assertThat(List.of(job, tenant, all)).extracting(Budget::usedBytes).containsOnly(8 * MIB);
        row.close();
        assertThat(job.usedBytes()).isZero();
    }

    @Test
    void theReportNamesTheFullBudgetAndWhoUsesIt() {
        tenant.setMaxWait(Duration.ZERO);
        try (BufferScope first = tenant.child("a", Long.MAX_VALUE).scope()) {
            first.buffer(20 * MIB);
            assertThatExceptionOfType(GpuOutOfMemoryException.class)
                    .isThrownBy(() -> whole(tenant.child("b", 64 * MIB), scope -> scope.buffer(16 * MIB)))
                    .withMessageContainingAll("budget reached (\"all/tenant\" 20 MiB of 32 MiB): requested 16 MiB",
                            "\"all/tenant/a\" 20 MiB")
                    .matches(report -> report.verdict() == Verdict.LIMIT_REACHED && report.neededBytes() == 4 * MIB);
        }
    }

    @Test
    void aReportOutsideAnyTaskListsTheLargestBudgets() {
        List<DeviceBuffer> kept = new ArrayList<>();
        for (int i = 1; i <= 10; i++) {
            long bytes = i * MIB;
            kept.add(whole(Budget.of(pool, "b" + i, bytes), scope -> scope.keep(scope.buffer(bytes))));
        }
        assertThatThrownBy(() -> pool.allocate(32 * MIB)).hasMessageContaining("limit reached")
                .hasMessageContaining("budgets: \"b10\" 10 MiB of 10 MiB, \"b9\"").hasMessageEndingWith("and 2 more");
        kept.forEach(DeviceBuffer::close);
    }

    @Test
    void aLoweredLimitTakesNothingAway() {
        try (BufferScope scope = tenant.scope()) {
            DeviceBuffer buffer = marked(scope.buffer(16 * MIB), 7);
            tenant.setLimit(MIB);
            assertThatThrownBy(() -> scope.buffer(1)).isInstanceOf(GpuOutOfMemoryException.class);
            assertThat(scope.buffer(0).size()).isZero();
            assertThat(markOf(buffer)).isEqualTo(7);
            buffer.close();
            assertThat(scope.buffer(MIB).size()).isEqualTo(tenant.limit());
        }
    }

    @Test
    void closingEndsTheChildrenAndLeavesTheBuffers() {
        Budget job = tenant.child("job", MIB);
        try (DeviceBuffer kept = whole(job, scope -> scope.keep(marked(scope.buffer(4096), 3)))) {
            tenant.close();
            tenant.close();
            assertThatIllegalStateException().isThrownBy(job::scope).withMessageContaining("\"all/tenant\" is closed");
            assertThatIllegalStateException().isThrownBy(() -> whole(job, scope -> 1));
            assertThatIllegalStateException().isThrownBy(() -> tenant.child("late", 1));
            assertThat(markOf(kept)).isEqualTo(3);
            assertThat(all.usedBytes()).isEqualTo(4096);
        }
    }

    @Test
    void aSpillHandlerIsAskedOnlyWhileItHelpsTheFullBudget() {
        Deque<DeviceBuffer> cache = new ArrayDeque<>();
        cache.add(whole(tenant, scope -> scope.keep(scope.buffer(16 * MIB))));
        cache.addAll(List.of(pool.buffer(MIB), pool.buffer(MIB)));
        pool.addSpillHandler(bytes -> {
            cache.remove().close();
            return true;
        });
        try (DeviceBuffer pinned = whole(tenant, scope -> scope.keep(scope.buffer(24 * MIB)));
                BufferScope scope = tenant.scope()) {
            assertThat(cache).hasSize(2);
            assertThat(scope.tryBuffer(pinned.size())).isEmpty();
            assertThat(cache).hasSize(1);
        }
        cache.remove().close();
    }

    @Test
    void aSpillHandlerThatFreedAnothersBufferIsAskedAgainOnTheNextTry() {
        Deque<DeviceBuffer> cache = new ArrayDeque<>(List.of(pool.buffer(MIB), pool.buffer(MIB)));
        cache.add(whole(tenant, scope -> scope.keep(scope.buffer(tenant.limit()))));
        pool.addSpillHandler(bytes -> {
            cache.remove().close();
            return true;
        });
        try (BufferScope scope = tenant.scope()) {
            assertThat(scope.buffer(4 * MIB).size()).isEqualTo(4 * MIB);
        }
        assertThat(cache).isEmpty();
    }

    @Test
    void budgetsThatAreDroppedLeaveNothingBehind() {
        for (int i = 0; i < 20_000; i++) {
            whole(tenant.child("job " + i, MIB), scope -> scope.buffer(256));
        }
        String name = new String("forgotten");
        WeakReference<String> trace = new WeakReference<>(name);
        whole(tenant.child(name, MIB), scope -> scope.buffer(256));
        name = null;
        collectGarbageUntil(() -> trace.refersTo(null));
        assertThat(pool.usedByBudget()).isEmpty();
    }

    @Test
    void aLeakThatThePoolFreesDoesNotBlockItsBudget() {
        try (GpuPool forgiving = GpuPool.builder().simulated(1L << 30).freeLeaks(true).build()) {
            Budget small = Budget.of(forgiving, "small", MIB);
            whole(small, scope -> scope.keep(scope.buffer(MIB)).size());
            assertThat(OnSmallPool.<Long>whole(small, scope -> scope.buffer(MIB).size())).isEqualTo(MIB);
        }
    }

    @Test
    void badArgumentsAreNamed() {
        assertThatIllegalArgumentException().isThrownBy(() -> tenant.child("x", -1)).withMessageContaining("limit");
        assertThatIllegalArgumentException().isThrownBy(() -> tenant.setLimit(-1));
        assertThatIllegalArgumentException().isThrownBy(() -> tenant.setMaxWait(Duration.ofSeconds(-1)));
        assertThatIllegalArgumentException().isThrownBy(() -> tenant.injectSplits(-1));
        assertThatIllegalArgumentException().isThrownBy(() -> whole(tenant, scope -> scope.buffer(-1)));
        assertThatThrownBy(() -> whole(all, scope -> scope.buffer(Long.MAX_VALUE)))
                .isInstanceOf(GpuOutOfMemoryException.class);
        pool.close();
        assertThatIllegalStateException().isThrownBy(() -> Budget.of(pool, "late", 1)).withMessageContaining("pool");
    }

    @Test
    void scopesCloseInAnyOrderAndTheirThreadIsInATaskUntilTheLast() {
        PoolTasks tasks = Facades.unwrap(all).tasks();
        List<BufferScope> scopes = new ArrayList<>();
        Random random = new Random(1);
        for (int step = 0; step < 500 || !scopes.isEmpty(); step++) {
            if (scopes.isEmpty() || step < 500 && random.nextInt(3) > 0) {
                scopes.add(tenant.scope());
            } else {
                scopes.remove(random.nextInt(scopes.size())).close();
            }
            assertThat(tasks.isInTask()).isNotEqualTo(scopes.isEmpty());
        }
    }

    @Test
    void aBlockCountsAsWhatItOccupies() {
        Budget small = tenant.child("small", 1000);
        try (BufferScope scope = small.scope()) {
            scope.buffer(1000).close();
            assertThat(Stream.generate(() -> scope.tryBuffer(8)).takeWhile(Optional::isPresent)).hasSize(4);
            assertThat(small.usedBytes()).isEqualTo(1024);
        }
    }

    @Test
    void whatAGraphHoldsCountsUntilItIsGone() {
        GpuStream stream = pool.register(0x7000);
        CaptureScope graph = pool.beginCapture(stream);
        try (BufferScope scope = tenant.scope()) {
            for (int layer = 0; layer < 4; layer++) {
                scope.buffer(8 * MIB, stream).close();
            }
            assertThatThrownBy(() -> scope.buffer(8 * MIB, stream)).hasMessageContaining("budget reached");
        }
        graph.endCapture();
        assertThat(tenant.usedBytes()).isEqualTo(32 * MIB);
        Worker<Long> waiter = new Worker<>(() -> tenant.run(scope -> scope.buffer(MIB).size())).waiting();
        graph.close();
        assertThat(waiter.result()).isEqualTo(MIB);
    }

    @Test
    void aFullBudgetAsksHandlersForTheBuffersOfAnOpenScope() {
        Deque<DeviceBuffer> runs = new ArrayDeque<>();
        pool.addSpillHandler(bytes -> {
            runs.remove().close();
            return true;
        });
        try (BufferScope scope = tenant.scope()) {
            for (int i = 0; i < 20; i++) {
                runs.add(scope.buffer(4 * MIB));
            }
            scope.buffer(12 * MIB);
        }
        assertThat(runs).hasSize(5);
        assertThat(pool.stats().spills()).isEqualTo(15);
    }

    @Test
    void theCountersOfABudgetIncludeItsChildren() {
        Budget job = tenant.child("job", 16 * MIB);
        job.injectRetries(2);
        job.run(32, OnSmallPool::halves, (scope, size) -> scope.buffer(size * MIB));
        Holder holder = hold(job, 16 * MIB);
        Worker<Long> waiter = new Worker<>(() -> job.run(scope -> scope.buffer(MIB).size())).waiting();
        Duration sofar = job.stats().timeWaited();
        awaitUntil(() -> job.stats().timeWaited().compareTo(sofar) > 0);
        assertThat(List.of(job.stats().waiting(), all.stats().waiting(), pool.stats().waiting())).containsOnly(1L);
        holder.finish();
        waiter.result();
        assertThat(tenant.stats()).extracting(BudgetStats::waiting, BudgetStats::rollbacks, BudgetStats::splits)
                .containsExactly(0L, 2L, 1L);
        assertThat(pool.stats().timeWaited()).isEqualTo(job.stats().timeWaited()).isGreaterThan(sofar);
        assertThat(all.child("other", MIB).stats().timeWaited()).isZero();
    }
}
