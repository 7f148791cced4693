package io.lazyfree.tasks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.GpuOutOfMemoryException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import org.junit.jupiter.api.Test;

/** Who gives way. In each test two tasks take some memory, meet, and ask for more. */
class DeadlockTest extends OnSmallPool {
    private final CountDownLatch olderHolds = new CountDownLatch(1);
    private final CountDownLatch bothHold = new CountDownLatch(2);

    private void holdAndMeet(BufferScope scope, int mebibytes) {
        scope.buffer(mebibytes * MIB);
        olderHolds.countDown();
        meet(bothHold);
    }

    /** Work that gives the number of its attempts. */
    private Function<BufferScope, Integer> twice(int mebibytes) {
        AtomicInteger attempts = new AtomicInteger();
        return scope -> {
            attempts.incrementAndGet();
            holdAndMeet(scope, mebibytes);
            scope.buffer(mebibytes * MIB);
            return attempts.get();
        };
    }

    private static <R> R once(Budget budget, Function<BufferScope, R> work) {
        try (BufferScope scope = budget.scope()) {
            return work.apply(scope);
        }
    }

    private <T> List<Worker<T>> race(Callable<T> older, Callable<T> younger) {
        Worker<T> first = new Worker<>(older);
        await(olderHolds);
        return List.of(first, new Worker<>(younger));
    }

    @Test
    void theYoungestIsRolledBack() {
        assertThat(race(() -> whole(all, twice(24)), () -> whole(all, twice(24))))
                .extracting(Worker::result).containsExactly(1, 2);
    }

    @Test
    void aTenantsDeadlockDoesNotWaitForOtherTenants() {
        Holder other = hold(all.child("other", 8 * MIB), 8 * MIB);
        Budget tenant = all.child("tenant", 20 * MIB);
        assertThat(race(() -> whole(tenant.child("a", 16 * MIB), twice(8)), () -> whole(tenant, twice(8))))
                .extracting(Worker::result).containsExactly(1, 2);
        other.finish();
    }

    @Test
    void theOlderGivesWayToATaskThatCannotBeRepeated() {
        List<Worker<Integer>> tasks = race(() -> whole(all, twice(24)), () -> once(all, twice(24)));
        assertThat(tasks.get(0).result()).isGreaterThan(1);
        assertThat(tasks.get(1).result()).isOne();
    }

    @Test
    void ofTwoThatCannotBeRepeatedTheYoungerGetsTheReport() {
        List<Worker<Integer>> tasks = race(() -> once(all, twice(24)), () -> once(all, twice(24)));
        assertThat(tasks.get(0).result()).isOne();
        assertThatThrownBy(tasks.get(1)::result).isInstanceOf(GpuOutOfMemoryException.class)
                .hasMessageEndingWith("this task holds 24 MiB in its scopes, and the 1 besides it cannot go on");
    }

    @Test
    void aRollbackReachesTheOuterCallIfTheInnerFreesTooLittle() {
        Callable<Integer> nested = () -> {
            AtomicInteger attempts = new AtomicInteger();
            return whole(all, outer -> {
                attempts.incrementAndGet();
                holdAndMeet(outer, 24);
                return whole(all, inner -> inner.buffer(24 * MIB) == null ? 0 : attempts.get());
            });
        };
        assertThat(race(nested, nested)).extracting(Worker::result).containsExactly(1, 2);
    }

    @Test
    void aYoungerTaskSplitsBeforeAnOlderFails() {
        Callable<Integer> older = () -> once(all, outer -> {
            holdAndMeet(outer, 24);
            return whole(all, inner -> (int) (inner.buffer(32 * MIB).size() / MIB));
        });
        Callable<Integer> younger = () -> once(all, outer -> {
            holdAndMeet(outer, 24);
            return all.run(32, OnSmallPool::halves, (inner, size) -> inner.buffer(size * MIB)).size();
        });
        assertThat(race(older, younger)).extracting(Worker::result).containsExactly(32, 2);
    }

    @Test
    void tasksThatNestInEachOthersBudgetsFinish() {
        Budget a = all.child("a", 8 * MIB);
        Budget b = all.child("b", 8 * MIB);
        assertThat(race(() -> across(a, b), () -> across(b, a))).extracting(Worker::result).containsOnly(8 * MIB);
    }

    private long across(Budget home, Budget away) {
        return whole(home, outer -> {
            holdAndMeet(outer, 8);
            return whole(away, inner -> inner.buffer(8 * MIB).size());
        });
    }

    @Test
    void aWaiterWhoseLockTheHolderWantsIsRolledBack() {
        setPatience(Duration.ZERO, Duration.ofMillis(20), NEVER);
        Object model = new Object();
        Callable<Long> wantsTheLock = () -> whole(all, scope -> {
            holdAndMeet(scope, 48);
            synchronized (model) {
                return 48 * MIB;
            }
        });
        Callable<Long> hasTheLock = () -> whole(all, scope -> {
            synchronized (model) {
                holdAndMeet(scope, 2);
                return scope.buffer(48 * MIB).size();
            }
        });
        assertThat(race(wantsTheLock, hasTheLock)).extracting(Worker::result).containsOnly(48 * MIB);
    }

    @Test
    void aNewcomerThatAParkedTaskWaitsForIsLetIn() {
        setPatience(Duration.ZERO, Duration.ofMillis(20), NEVER);
        Holder holder = hold(all, 48 * MIB);
        Worker<Long> waiter = new Worker<>(() -> once(all, scope -> scope.buffer(24 * MIB).size())).waiting();
        whole(all, scope -> scope.buffer(MIB));
        holder.finish();
        assertThat(waiter.result()).isEqualTo(24 * MIB);
    }

    @Test
    void aSpillHandlerMayWantTheLockOfATaskFurtherBackInLine() {
        setPatience(Duration.ZERO, Duration.ofMillis(20), NEVER);
        Object cache = new Object();
        pool.addSpillHandler(bytes -> {
            synchronized (cache) {
                return whole(all, scope -> false);
            }
        });
        Holder holder = hold(all, 48 * MIB);
        Worker<Long> head = new Worker<>(() -> once(all, scope -> scope.buffer(24 * MIB).size())).waiting();
        synchronized (cache) {
            while (head.thread.getState() != Thread.State.BLOCKED) {
                Thread.yield();
            }
            whole(all, scope -> scope.buffer(MIB));
        }
        holder.finish();
        assertThat(head.result()).isEqualTo(24 * MIB);
    }

    @Test
    void aTaskWhoseParentWaitsForItIsSplitInTheEnd() {
        setPatience(Duration.ZERO, Duration.ofMillis(10), Duration.ofMillis(20));
        assertThat(OnSmallPool.<List<Integer>>whole(all, parent -> {
            parent.buffer(48 * MIB);
            return new Worker<>(() -> all.run(32, OnSmallPool::halves,
                    (scope, size) -> (int) (scope.buffer(size * MIB).size() / MIB))).result();
        })).containsExactly(16, 16);
    }

    @Test
    void aHelperThreadsRequestRollsItsTaskBack() {
        AtomicInteger attempts = new AtomicInteger();
        Callable<Integer> withHelper = () -> whole(all, scope -> {
            holdAndMeet(scope, 24);
            attempts.incrementAndGet();
            new Worker<>(() -> scope.buffer(24 * MIB)).result();
            return attempts.get();
        });
        assertThat(race(() -> whole(all, twice(24)), withHelper)).extracting(Worker::result).containsExactly(1, 2);
    }

    @Test
    void aTaskThatSleepsIsWaitedFor() {
        setPatience(Duration.ZERO, Duration.ofMillis(10), Duration.ofMillis(20));
        CountDownLatch wake = new CountDownLatch(1);
        Worker<Boolean> sleeper = sleepingWith(48 * MIB, wake);
        Worker<Long> waiter = new Worker<>(() -> whole(all, scope -> scope.buffer(24 * MIB).size())).waiting();
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(400));
        wake.countDown();
        assertThat(sleeper.result()).isTrue();
        assertThat(waiter.result()).isEqualTo(24 * MIB);
    }

    @Test
    void aTaskThatSleepsIsNotWaitedForWithoutEnd() {
        Arbiter.of(pool).setPatience(new Patience(Duration.ZERO, Duration.ZERO, NEVER, Duration.ofMillis(20)));
        CountDownLatch wake = new CountDownLatch(1);
        Worker<Boolean> sleeper = sleepingWith(48 * MIB, wake);
        assertThatThrownBy(() -> whole(all, scope -> scope.buffer(24 * MIB)))
                .isInstanceOf(GpuOutOfMemoryException.class);
        wake.countDown();
        assertThat(sleeper.result()).isTrue();
    }

    private Worker<Boolean> sleepingWith(long bytes, CountDownLatch wake) {
        Worker<Boolean> sleeper = new Worker<>(() -> {
            try (BufferScope scope = all.scope()) {
                scope.buffer(bytes);
                olderHolds.countDown();
                return wake.await(1, TimeUnit.DAYS);
            }
        });
        await(olderHolds);
        return sleeper;
    }
}
