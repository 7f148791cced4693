package io.lazyfree.tasks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuOutOfMemoryException.Verdict;
import io.lazyfree.GpuPool;
import java.lang.ref.WeakReference;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Random;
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
            assertThatThrownBy(() -> scope.buffer(pinned.size())).isInstanceOf(GpuOutOfMemoryException.class);
            assertThat(cache).hasSize(1);
        }
        cache.remove().close();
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
        while (trace.get() != null) {
            System.gc();
        }
        assertThat(Arbiter.of(pool).usage()).isEmpty();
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
    void scopesCloseInAnyOrderAndTheNewestOpenOneIsCurrent() {
        Arbiter arbiter = Arbiter.of(pool);
        List<BufferScope> scopes = new ArrayList<>();
        List<Attempt> attempts = new ArrayList<>();
        Random random = new Random(1);
        for (int step = 0; step < 500 || !scopes.isEmpty(); step++) {
            if (scopes.isEmpty() || step < 500 && random.nextInt(3) > 0) {
                scopes.add(tenant.scope());
                assertThat(attempts).doesNotContain(arbiter.current());
                attempts.add(arbiter.current());
            } else {
                int chosen = random.nextInt(scopes.size());
                scopes.remove(chosen).close();
                attempts.remove(chosen);
                assertThat(arbiter.current()).isSameAs(attempts.isEmpty() ? null : attempts.get(attempts.size() - 1));
            }
        }
    }
}
