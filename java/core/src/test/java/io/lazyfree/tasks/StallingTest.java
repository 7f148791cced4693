package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a request that comes no nearer to fitting does to the others, and they to it. */
class StallingTest extends OnSmallPool {
    @Test
    void aStallRollsBackOuterWorkThatHoldsMemoryWhileItsInnerWorkWaits() {
        Holder busy = hold(all, 8 * MIB);
        Worker<Long> nested;
        try (BufferScope oldest = all.scope()) {
            nested = askNested(24 * MIB, 40 * MIB).waiting();
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(40 * MIB);
            setTimeouts(NEVER, SOON, NEVER);
            assertThat(large.join().size()).isEqualTo(40 * MIB);
        }
        busy.finish();
        assertThat(nested.result()).isEqualTo(40 * MIB);
    }

    @Test
    void aStallRollsBackOuterWorkAlthoughItRollsBackTheOldestRequestToo() {
        Holder busy = hold(all, 8 * MIB);
        CountDownLatch begun = new CountDownLatch(1);
        CountDownLatch innerWaits = new CountDownLatch(1);
        Worker<Long> oldest = new Worker<>(() -> all.run(scope -> {
            begun.countDown();
            await(innerWaits);
            return scope.buffer(40 * MIB).size();
        }));
        await(begun);
        Worker<Long> nested = askNested(24 * MIB, 40 * MIB).waiting();
        innerWaits.countDown();
        setTimeouts(NEVER, SOON, NEVER);
        assertThat(oldest.result()).isEqualTo(40 * MIB);
        busy.finish();
        assertThat(nested.result()).isEqualTo(40 * MIB);
    }

    @Test
    void aStallSparesOuterWorkWhoseMemoryWouldNotBeEnough() {
        Holder busy = hold(all, 30 * MIB);
        Worker<Long> oldest = ask(all, 60 * MIB).waiting();
        AtomicInteger outerRuns = new AtomicInteger();
        AtomicInteger innerRuns = new AtomicInteger();
        setTimeouts(SOON, NEVER, NEVER);
        Worker<Long> nested = new Worker<>(() -> all.run(outer -> {
            outerRuns.incrementAndGet();
            outer.buffer(8 * MIB);
            return all.run(inner -> innerRuns.incrementAndGet() == 3 ? 0 : inner.buffer(40 * MIB).size());
        }));
        awaitUntil(() -> innerRuns.get() > 0);
        setTimeouts(SOON, SOON, NEVER);
        nested.result();
        busy.finish();
        assertThat(oldest.result()).isEqualTo(60 * MIB);
        assertThat(outerRuns).hasValue(1);
    }

    @Test
    void aStallRollsBackOuterWorkThatHoldsAnotherBudget() {
        setTimeouts(SOON, SOON, NEVER);
        List<Budget> two = List.of(all.child("one", 16 * MIB), all.child("other", 16 * MIB));
        List<Holder> busy = two.stream().map(budget -> hold(budget, MIB)).toList();
        CountDownLatch bothHoldOne = new CountDownLatch(2);
        List<Worker<Long>> jobs = Stream.of(0, 1).map(first -> new Worker<>(() -> two.get(first).run(outer -> {
            outer.buffer(12 * MIB);
            meet(bothHoldOne);
            return two.get(1 - first).run(inner -> inner.buffer(12 * MIB).size());
        }))).toList();
        assertThat(jobs).map(Worker::result).containsOnly(12 * MIB);
        busy.forEach(Holder::finish);
    }

    @Test
    void thoseThatHavePassedDoNotStarveALargeRequest() {
        setTimeouts(SOON, NEVER, NEVER);
        Budget tenant = all.child("tenant", 16 * MIB);
        Holder first = hold(tenant, 8 * MIB);
        Worker<Long> large = ask(tenant, 16 * MIB).waiting();
        Holder passer = hold(tenant, 8 * MIB);
        setTimeouts(NEVER, NEVER, NEVER);
        first.finish();
        try (BufferScope late = tenant.scope()) {
            assertThat(late.tryBuffer(MIB)).isEmpty();
        }
        passer.finish();
        assertThat(large.result()).isEqualTo(16 * MIB);
    }

    @Test
    void norDoTheResultsThatTheyKeep() {
        setTimeouts(SOON, NEVER, NEVER);
        Budget tenant = all.child("tenant", 16 * MIB);
        Holder first = hold(tenant, 8 * MIB);
        try (BufferScope oldest = tenant.scope(); BufferScope late = tenant.scope()) {
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(16 * MIB);
            DeviceBuffer result = tenant.run(scope -> scope.keep(scope.buffer(8 * MIB)));
            setTimeouts(NEVER, NEVER, NEVER);
            first.finish();
            assertThat(late.tryBuffer(MIB)).isEmpty();
            result.close();
            assertThat(large.join().size()).isEqualTo(16 * MIB);
        }
    }

    @Test
    void norDoTheSpillableBuffersThatTheyAddAndAcquire(@TempDir Path directory) {
        setTimeouts(SOON, NEVER, NEVER);
        Budget tenant = all.child("tenant", 16 * MIB);
        Holder first = hold(tenant, 8 * MIB);
        try (SpillStore store = SpillStore.create(pool, 16 * MIB, directory); BufferScope oldest = tenant.scope();
                BufferScope late = tenant.scope(); BufferScope passer = tenant.scope()) {
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(16 * MIB);
            DeviceBuffer acquired = store.add(passer.buffer(8 * MIB)).acquire();
            setTimeouts(NEVER, NEVER, NEVER);
            first.finish();
            assertThat(late.tryBuffer(MIB)).isEmpty();
            acquired.close();
            assertThat(large.join().size()).isEqualTo(16 * MIB);
        }
    }

    @Test
    void norDoThePagesThatTheirSmallBlocksPin() {
        setTimeouts(SOON, NEVER, NEVER);
        Holder first = hold(all, 4096);
        try (BufferScope oldest = all.scope()) {
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(64 * MIB);
            Holder passer = hold(all, 4096);
            first.finish();
            setTimeouts(NEVER, SOON, NEVER);
            awaitUntil(this::holdsNewcomersBack);
            passer.finish();
            assertThat(large.join().size()).isEqualTo(64 * MIB);
        }
    }

    @Test
    void aSmallTaskThatEndsIsProgressAlthoughItFreesNoPage() {
        setTimeouts(SOON, NEVER, NEVER);
        Holder first = hold(all, 4096);
        Holder second = hold(all, 4096);
        try (BufferScope oldest = all.scope()) {
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(64 * MIB);
            all.run(passer -> passer.buffer(4096));
            setTimeouts(NEVER, NEVER, NEVER);
            first.finish();
            awaitUntil(this::holdsNewcomersBack);
            second.finish();
            assertThat(large.join().size()).isEqualTo(64 * MIB);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void spillsForThoseThatPassAreNoProgressForARequestThatCannotFit(boolean inBudget, @TempDir Path directory) {
        setTimeouts(SOON, NEVER, NEVER);
        Budget budget = inBudget ? all.child("tenant", 62 * MIB) : all;
        DeviceBuffer weights = budget.run(scope -> scope.keep(scope.buffer(40 * MIB)));
        try (weights; SpillStore store = SpillStore.create(pool, 32 * MIB, directory);
                BufferScope oldest = budget.scope()) {
            List<Spillable> cache = Stream.generate(() -> budget.run(scope -> store.add(scope.buffer(4 * MIB))))
                    .limit(4).toList();
            CompletableFuture<DeviceBuffer> large = oldest.bufferAsync(50 * MIB);
            budget.run(scope -> scope.buffer(2 * MIB));
            setTimeouts(NEVER, NEVER, NEVER);
            for (int round = 0; round < 3; round++) {
                try (BufferScope passer = budget.scope()) {
                    assertThat(passer.tryBuffer(16 * MIB)).isPresent();
                }
                try (BufferScope passer = budget.scope()) {
                    assertThat(passer.tryBuffer(2 * MIB)).isPresent();
                    cache.forEach(each -> each.acquireReadOnly().close());
                }
            }
            assertThat(pool.stats().spilledBytes()).isPositive();
            Runnable dropWeights = weights::close;
            dropWeights.run();
            assertThat(large.join().size()).isEqualTo(50 * MIB);
        }
    }

    @Test
    void triesThatFillEachOthersBudgetDoNotRestartTheStall() {
        setTimeouts(SOON, NEVER, SOON.multipliedBy(100));
        Budget tenant = all.child("tenant", 40 * MIB);
        DeviceBuffer weights = pool.buffer(40 * MIB);
        try (weights) {
            // It makes the tries last long enough to overlap.
            pool.addSpillHandler(bytes -> {
                LockSupport.parkNanos(SOON.toNanos() / 2);
                return false;
            });
            for (Worker<Long> each : List.of(askInScope(tenant, 30 * MIB).waiting(), askInScope(tenant, 30 * MIB))) {
                assertThatThrownBy(each::result).hasMessageContaining("timed out after a stall");
            }
        }
    }

    @Test
    void aRequestsOwnTryIsNoReasonToTryAgain(@TempDir Path directory) {
        DeviceBuffer weights = pool.buffer(40 * MIB);
        try (SpillStore store = SpillStore.create(pool, 32 * MIB, directory)) {
            store.add(pool.buffer(4 * MIB));
            Worker<Long> large = askInScope(all, 50 * MIB);
            try (weights) {
                awaitUntil(() -> all.stats().waiting() == 1);
                awaitLonger();
                // A pause of half a millisecond lies between two tries, however fast the machine is.
                assertThat(pool.stats().outOfMemoryErrors()).isLessThan(2 * pool.stats().timeWaited().toMillis());
            }
            assertThat(large.result()).isEqualTo(50 * MIB);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void readersThatBeganDuringTheStallAreNotMemoryOutsideTasks(boolean inBudget, @TempDir Path directory) {
        Budget budget = inBudget ? all.child("tenant", 48 * MIB) : all;
        try (SpillStore store = SpillStore.create(pool, 64 * MIB, directory)) {
            Spillable table = budget.run(scope -> store.add(scope.buffer(40 * MIB)));
            Holder first = hold(budget, scope -> table.acquireReadOnly());
            Worker<Long> large = ask(budget, 30 * MIB).waiting();
            Holder second = hold(budget, scope -> table.acquireReadOnly());
            first.finish();
            setTimeouts(NEVER, NEVER, SOON);
            awaitLonger();
            setTimeouts(NEVER, NEVER, NEVER);
            second.finish();
            assertThat(large.result()).isEqualTo(30 * MIB);
        }
    }

    @Test
    void aRequestsOwnMemoryDoesNotLengthenItsTimeOut() {
        DeviceBuffer weights = pool.buffer(40 * MIB);
        try (weights) {
            Worker<Long> large = new Worker<>(() -> {
                try (BufferScope scope = all.scope()) {
                    scope.buffer(16 * MIB);
                    return scope.buffer(16 * MIB).size();
                }
            }).waiting();
            setTimeouts(SOON, NEVER, NEVER);
            Holder passer = hold(all, 4096);
            setTimeouts(SOON, NEVER, SOON);
            assertThatThrownBy(large::result).hasMessageContaining("timed out after a stall");
            passer.finish();
        }
    }

    private boolean holdsNewcomersBack() {
        try (BufferScope late = all.scope()) {
            return late.tryBuffer(4096).isEmpty();
        }
    }

    private Worker<Long> askNested(long outerBytes, long innerBytes) {
        return new Worker<>(() -> all.run(outer -> {
            outer.buffer(outerBytes);
            return all.run(inner -> inner.buffer(innerBytes).size());
        }));
    }

    private static Worker<Long> askInScope(Budget budget, long bytes) {
        return new Worker<>(() -> {
            try (BufferScope scope = budget.scope()) {
                return scope.buffer(bytes).size();
            }
        });
    }

    /** Returns when requests have waited for some more of the short timeouts, or none waits. */
    private void awaitLonger() {
        Duration end = pool.stats().timeWaited().plus(SOON.multipliedBy(8));
        awaitUntil(() -> pool.stats().timeWaited().compareTo(end) > 0 || all.stats().waiting() == 0);
    }
}
