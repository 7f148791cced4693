package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.MemoryKind;
import io.lazyfree.SpillHandler;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.tasks.Timeouts;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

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
        Callable<Integer> older = () -> tiedToThread(outer -> {
            holdAndMeet(outer, 24);
            return whole(all, inner -> (int) (inner.buffer(32 * MIB).size() / MIB));
        });
        Callable<Integer> younger = () -> tiedToThread(outer -> {
            holdAndMeet(outer, 24);
            return all.run(32, OnSmallPool::halves, (inner, size) -> inner.buffer(size * MIB)).size();
        });
        assertThat(race(older, younger)).extracting(Worker::result).containsExactly(32, 2);
    }

    private <R> R tiedToThread(Function<BufferScope, R> work) {
        try (BufferScope scope = (BufferScope) Facades.unwrap(all).openScope(true)) {
            return work.apply(scope);
        }
    }

    @Test
    void asManyFailTogetherAsMakeRoomDespiteResidentWeightsAndAnIdleScope() {
        CountDownLatch allHold = new CountDownLatch(4);
        try (DeviceBuffer weights = pool.buffer(32 * MIB); BufferScope idle = all.scope()) {
            List<Worker<Boolean>> tasks = IntStream.range(0, 4).mapToObj(task -> {
                BufferScope scope = all.scope();
                return new Worker<>(() -> {
                    try (scope) {
                        scope.buffer(8 * MIB);
                        meet(allHold);
                        return scope.buffer(weights.size() / 2).size() > 0;
                    } catch (GpuOutOfMemoryException e) {
                        return false;
                    }
                });
            }).toList();
            assertThat(tasks).extracting(Worker::result).containsExactly(true, true, false, false);
            assertThat(idle.tryBuffer(32 * MIB)).isPresent();
        }
    }

    /** The pool's limit and a budget's are each 48 MiB above the weights. */
    @ParameterizedTest
    @CsvSource({"false, 0", "false, 4", "true, 0", "true, 4"})
    void anOlderRequestThatWaitsForTheWeightsLeavesTheOthersToGiveWayToEachOther(boolean inBudget, int oldestHolds) {
        setTimeouts(SOON, NEVER, NEVER);
        Budget budget = inBudget ? all.child("tenant", 56 * MIB) : all;
        DeviceBuffer weights = budget.run(scope -> scope.keep(scope.buffer((inBudget ? 8 : 16) * MIB)));
        try (BufferScope oldest = budget.scope()) {
            oldest.buffer(oldestHolds * MIB);
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(50 * MIB);
            assertThat(race(() -> whole(budget, twice(20)), () -> whole(budget, twice(20))))
                    .extracting(Worker::result).containsExactly(1, 2);
            weights.close();
            assertThat(large.join().size()).isEqualTo(50 * MIB);
        }
    }

    /** Its scope is the first victim, which ends the request before the inner work gives way too. */
    @Test
    void suchARequestMayGiveWayWithTwoLevelsOfWorkAtOnce() {
        Budget tenant = all.child("tenant", 64 * MIB);
        DeviceBuffer weights = tenant.run(scope -> scope.keep(scope.buffer(32 * MIB)));
        CountDownLatch oldestWaits = new CountDownLatch(1);
        List<Worker<Long>> tasks = race(() -> tenant.run(outer -> once(tenant, own -> tenant.run(inner -> {
            own.buffer(8 * MIB);
            holdAndMeet(inner, 8);
            return own.buffer(40 * MIB).size();
        }))), () -> tenant.run(scope -> {
            holdAndMeet(scope, 8);
            await(oldestWaits);
            return scope.buffer(24 * MIB).size();
        }));
        tasks.get(0).waiting();
        oldestWaits.countDown();
        assertThat(tasks.get(1).result()).isEqualTo(24 * MIB);
        weights.close();
        assertThat(tasks.get(0).result()).isEqualTo(40 * MIB);
    }

    @Test
    void behindSuchARequestNoScopeFailsBeforeAStall() {
        Budget tenant = all.child("tenant", 64 * MIB);
        DeviceBuffer result = tenant.run(scope -> scope.keep(scope.buffer(40 * MIB)));
        try (BufferScope oldest = tenant.scope()) {
            CountDownLatch oldestWaits = new CountDownLatch(1);
            Callable<Long> holder = () -> once(tenant, scope -> {
                holdAndMeet(scope, 10);
                await(oldestWaits);
                return scope.buffer(10 * MIB).size();
            });
            List<Worker<Long>> holders = race(holder, holder);
            await(bothHold);
            oldest.bufferAsync(30 * MIB).thenAccept(DeviceBuffer::close);
            oldestWaits.countDown();
            holders.forEach(Worker::waiting);
            result.close();
            assertThat(holders).extracting(Worker::result).containsOnly(10 * MIB);
        }
    }

    /** Each is rolled back for the other's earlier requests, which are then served. */
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void workThatCannotFitBesideTheWeightsTimesOutHoweverOftenItIsRepeated(boolean isNested) {
        // It must be longer than the second for which work that was rolled back stays away.
        long stall = SOON.multipliedBy(50).toNanos();
        setTimeouts(all, new Timeouts(
                SOON.toNanos(), SOON.toNanos(), NEVER.toNanos(), stall, isNested ? 2 * stall : NEVER.toNanos()));
        Budget tenant = all.child("tenant", 64 * MIB);
        try (DeviceBuffer weights = tenant.run(scope -> scope.keep(scope.buffer(40 * MIB)))) {
            IntFunction<Callable<DeviceBuffer>> work = more -> () -> tenant.run(scope -> {
                holdAndMeet(scope, 10);
                scope.buffer(more * MIB);
                long bytes = weights.size() - 10 * MIB;
                return isNested && more == 0 ? tenant.run(inner -> inner.buffer(bytes)) : scope.buffer(bytes);
            });
            race(work.apply(0), work.apply(10)).forEach(task ->
                    assertThatThrownBy(task::result).isInstanceOf(GpuOutOfMemoryException.class));
        }
    }

    /** The outer work gives way before any request has stalled for long, and the inner then begins afresh. */
    @Test
    void soDoesWorkThatKeepsGivingWayToOthersThatFit() {
        long never = NEVER.toNanos();
        setTimeouts(all, new Timeouts(SOON.toNanos(), never, never, never, SOON.multipliedBy(20).toNanos()));
        Budget tenant = all.child("tenant", 64 * MIB);
        try (DeviceBuffer weights = tenant.run(scope -> scope.keep(scope.buffer(40 * MIB)))) {
            Worker<DeviceBuffer> oldest = new Worker<>(() -> tenant.run(outer -> {
                outer.buffer(10 * MIB);
                return tenant.run(inner -> inner.buffer(weights.size()));
            })).waiting();
            while (oldest.thread.isAlive()) {
                tenant.run(scope -> List.of(scope.buffer(10 * MIB), scope.buffer(10 * MIB)));
            }
            assertThatThrownBy(oldest::result).isInstanceOf(GpuOutOfMemoryException.class)
                    .hasMessageContaining("timed out");
        }
    }

    @Test
    void soDoesWorkThatNeverComesAsFarAsItFirstDid() {
        setTimeouts(SOON, SOON, SOON.multipliedBy(10));
        Budget tenant = all.child("tenant", 64 * MIB);
        AtomicInteger attempts = new AtomicInteger();
        try (DeviceBuffer weights = tenant.run(scope -> scope.keep(scope.buffer(40 * MIB)))) {
            assertThatThrownBy(() -> tenant.run(scope -> {
                scope.buffer(attempts.incrementAndGet() == 1 ? 10 * MIB : 0);
                return scope.buffer(weights.size());
            })).hasMessageContaining("after a stall");
        }
    }

    @Test
    void tasksThatTakeFromTwoPoolsInOppositeOrdersFinish() {
        try (GpuPool second = GpuPool.builder().simulated(1L << 30).memory(MemoryKind.PINNED_HOST).build()) {
            Budget device = all.child("device", 8 * MIB);
            Budget pinned = Budget.of(second, "pinned", 8 * MIB);
            setTimeouts(pinned, NO_TIMEOUTS);
            assertThat(race(() -> across(device, pinned), () -> across(pinned, device)))
                    .extracting(Worker::result).containsOnly(8 * MIB);
            assertThat(List.of(device.stats().rollbacks(), pinned.stats().rollbacks())).containsExactly(0L, 1L);
        }
    }

    @Test
    void otherTrafficHidesNoDeadlock() {
        setTimeouts(SOON, NEVER, NEVER);
        List<Worker<Integer>> tasks = race(() -> once(all, twice(24)), () -> once(all, twice(24)));
        while (tasks.get(0).thread.isAlive()) {
            pool.free(pool.allocate(256));
        }
        assertThat(tasks.get(0).result()).isOne();
    }

    @Test
    void tenTimesTheTasksMakeAtMostTenTimesTheRollbacksAndTries() {
        for (int count : new int[] {20, 200}) {
            Budget job = all.child("job", count * 4096L);
            AtomicInteger refusals = new AtomicInteger();
            SpillHandler counter = bytes -> refusals.incrementAndGet() < 0;
            pool.addSpillHandler(counter);
            CountDownLatch allHold = new CountDownLatch(count);
            IntStream.range(0, count).mapToObj(task -> new Worker<>(() -> job.run(scope -> {
                scope.buffer(4096);
                meet(allHold);
                return scope.buffer(count * 2048L).size();
            }))).toList().forEach(Worker::result);
            pool.removeSpillHandler(counter);
            assertThat(job.stats().rollbacks()).isBetween(count / 2L, 2L * count);
            assertThat(refusals).hasValueLessThan(20 * count);
        }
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
        setTimeouts(SOON, SOON, NEVER);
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
    void aNewcomerThatAHolderWaitsForIsLetIn() {
        setTimeouts(SOON, SOON, NEVER);
        Holder holder = hold(all, 48 * MIB);
        Worker<Long> waiter = new Worker<>(() -> once(all, scope -> scope.buffer(24 * MIB).size())).waiting();
        whole(all, scope -> scope.buffer(MIB));
        holder.finish();
        assertThat(waiter.result()).isEqualTo(24 * MIB);
    }

    @Test
    void aSpillHandlerMayWantTheLockOfATaskFurtherBackInLine() {
        setTimeouts(SOON, SOON, NEVER);
        Object cache = new Object();
        pool.addSpillHandler(bytes -> {
            synchronized (cache) {
                return whole(all, scope -> false);
            }
        });
        Holder holder = hold(all, 48 * MIB);
        Worker<Long> head = new Worker<>(() -> once(all, scope -> scope.buffer(24 * MIB).size())).waiting();
        synchronized (cache) {
            awaitUntil(() -> head.thread.getState() == Thread.State.BLOCKED);
            whole(all, scope -> scope.buffer(MIB));
        }
        holder.finish();
        assertThat(head.result()).isEqualTo(24 * MIB);
    }

    @Test
    void aTaskWhoseParentWaitsForItIsSplitInTheEnd() {
        setTimeouts(SOON, SOON, NEVER);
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
    void aHolderThatReadsAPipeGetsItsAnswerFromAWaiterThatSplits() throws IOException {
        setTimeouts(SOON, SOON, NEVER);
        Pipe pipe = Pipe.open();
        try (Pipe.SourceChannel source = pipe.source(); Pipe.SinkChannel sink = pipe.sink()) {
            assertThat(race(() -> {
                try (BufferScope scope = all.scope()) {
                    scope.buffer(40 * MIB);
                    olderHolds.countDown();
                    return source.read(ByteBuffer.allocate(1));
                }
            }, () -> all.run(32, OnSmallPool::halves, (scope, size) -> scope.buffer(size * MIB)).size()
                    * sink.write(ByteBuffer.allocate(1)))).extracting(Worker::result).containsExactly(1, 2);
        }
    }

    @Test
    void aSlowHolderIsWaitedForAndNothingIsSplitInVain() {
        setTimeouts(SOON, SOON, SOON);
        Holder holder = hold(all, 64 * MIB);
        Worker<List<Long>> waiter = new Worker<>(() ->
                all.run(24, OnSmallPool::halves, (scope, size) -> scope.buffer(size * MIB).size()));
        awaitUntil(() -> all.stats().rollbacks() >= 3);
        // Once the holder has gone, the short timeout would race with the waiter's thread.
        setTimeouts(SOON, SOON, NEVER);
        holder.finish();
        assertThat(waiter.result()).containsExactly(24 * MIB);
    }

    @Test
    void aHolderIsNotWaitedForWithoutEndAndTheStallIsLogged() {
        long soon = SOON.toNanos();
        // No rollbacks, since their own time-out would race with that of the stall.
        setTimeouts(all, new Timeouts(soon, NEVER.toNanos(), soon, NEVER.toNanos(), 10 * soon));
        List<String> warnings = new CopyOnWriteArrayList<>();
        Logger logger = Logger.getLogger("io.lazyfree");
        logger.setFilter(record -> warnings.add(record.getMessage()));
        Holder holder = hold(all.child("tenant", 64 * MIB), 48 * MIB);
        try {
            assertThatThrownBy(() -> all.run(scope -> scope.buffer(24 * MIB))).hasMessageContaining("after a stall");
            awaitUntil(() -> warnings.stream().anyMatch(text -> text.contains("has come no nearer")
                    && text.contains("48 MiB in a running task of \"all/tenant\"")));
        } finally {
            logger.setFilter(null);
            holder.finish();
        }
    }
}
