package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.Heap;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What the spillable buffers that tasks acquire mean for the queues. */
class AcquiringTest extends OnSmallPool {
    private final Budget tenant = all.child("tenant", 16 * MIB);
    private SpillStore store;

    @BeforeEach
    void open(@TempDir Path directory) {
        store = SpillStore.create(pool, 0, directory);
    }

    @AfterEach
    void close() {
        store.close();
    }

    /** A scope that reads the weights, and asks for memory once all that meet have acquired them. */
    private static Worker<Long> reader(Budget budget, Spillable weights, long bytes, CountDownLatch meeting) {
        return new Worker<>(() -> {
            try (BufferScope scope = budget.scope(); DeviceBuffer view = weights.acquireReadOnly()) {
                meet(meeting);
                return view.size() + scope.buffer(bytes).size();
            }
        });
    }

    /** A scope that takes 4 MiB, and then asks for as much again. */
    private Worker<Long> growing(CountDownLatch meeting) {
        return new Worker<>(() -> {
            try (BufferScope scope = tenant.scope()) {
                scope.buffer(4 * MIB);
                meet(meeting);
                return scope.buffer(4 * MIB).size();
            }
        });
    }

    @Test
    void nobodyFailsToFreeABufferThatTheOldestHasAcquiredToo() {
        Spillable weights = store.add(pool.buffer(32 * MIB));
        DeviceBuffer outside = pool.buffer(32 * MIB);
        CountDownLatch meeting = new CountDownLatch(3);
        List<Worker<Long>> readers = Stream.generate(() -> reader(all, weights, 4 * MIB, meeting)).limit(3).toList();
        readers.forEach(Worker::waiting);
        awaitUntil(() -> all.stats().timeWaited().compareTo(SOON.multipliedBy(3)) > 0);
        outside.close();
        assertThat(readers).extracting(Worker::result).containsOnly(36 * MIB);
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void tasksThatShareWeightsQueueBehindALargeOlderOne(boolean isBudgetFull) {
        Budget budget = isBudgetFull ? tenant : all;
        Spillable weights = store.add(pool.buffer(isBudgetFull ? 32 * MIB : 48 * MIB));
        try (DeviceBuffer resident = weights.acquire()) {
            Holder holder = hold(budget, 4 * MIB);
            Worker<Long> large = reader(budget, weights, 16 * MIB, new CountDownLatch(1)).waiting();
            Worker<Long> small = reader(budget, weights, 4 * MIB, new CountDownLatch(1)).waiting();
            holder.finish();
            assertThat(List.of(large.result(), small.result())).allMatch(bytes -> bytes > resident.size());
        }
    }

    @Test
    void aTaskThatSharesWhatAnOlderOneWaitsForPassesItInTheEnd() {
        Spillable weights = store.add(pool.buffer(32 * MIB));
        DeviceBuffer resident = weights.acquire();
        Holder holder = hold(all, 4 * MIB);
        Worker<Long> large = new Worker<>(() -> all.run(scope -> scope.buffer(48 * MIB).size())).waiting();
        Worker<Long> small = reader(all, weights, 4 * MIB, new CountDownLatch(1)).waiting();
        resident.close();
        holder.finish();
        assertThat(List.of(large.result(), small.result())).containsExactly(48 * MIB, 36 * MIB);
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aTaskHoldsABufferWhileItBringsItBack(boolean isInTheBuffersBudget) {
        Spillable table = tenant.run(scope -> store.add(scope.buffer(8 * MIB)));
        pool.buffer(64 * MIB).close();
        DeviceBuffer outside = pool.buffer(56 * MIB);
        CountDownLatch roomIsCharged = new CountDownLatch(3);
        CountDownLatch othersWait = new CountDownLatch(1);
        List<Worker<Long>> others = List.of(growing(roomIsCharged), growing(roomIsCharged));
        awaitUntil(() -> roomIsCharged.getCount() == 1);
        Thread restorer = Thread.currentThread();
        pool.addSpillHandler(bytes -> {
            if (Thread.currentThread() == restorer) {
                roomIsCharged.countDown();
                await(othersWait);
                outside.close();
            }
            return Thread.currentThread() == restorer;
        });
        new Worker<>(() -> {
            awaitUntil(() -> tenant.stats().timeWaited().compareTo(SOON) > 0 || pool.stats().failures() > 0);
            othersWait.countDown();
            return null;
        });
        (isInTheBuffersBudget ? tenant : all).run(scope -> {
            table.acquire().close();
            return null;
        });
        assertThat(others).extracting(Worker::result).containsOnly(4 * MIB);
    }

    /** The work is counted as the bytes that the thread takes from the heap. */
    private long workOfLettingGo(int count) {
        List<Spillable> pages = Stream.generate(() -> store.add(pool.buffer(256))).limit(count).toList();
        try (BufferScope waiter = tenant.scope(); BufferScope holder = all.scope()) {
            List<DeviceBuffer> views = pages.stream().map(Spillable::acquire).toList();
            holder.buffer(56 * MIB);
            waiter.bufferAsync(16 * MIB);
            long before = Heap.allocatedBytes();
            views.forEach(DeviceBuffer::close);
            return Heap.allocatedBytes() - before;
        } finally {
            pages.forEach(Spillable::close);
        }
    }

    @Test
    void lettingGoOfABufferCostsTheSameHoweverManyTheTaskHas() {
        long few = workOfLettingGo(200);
        assertThat(workOfLettingGo(2000)).isLessThan(30 * few);
    }

    /** Each cancellation has the pool look for someone to give way to the oldest request. */
    private long workOfCancellingBehindAHolderOf(int count) {
        List<Spillable> pages = tenant.run(scope ->
                Stream.generate(() -> store.add(scope.buffer(256))).limit(count).toList());
        try (DeviceBuffer outside = tenant.run(scope -> scope.keep(scope.buffer(12 * MIB)));
                BufferScope oldest = tenant.scope()) {
            List<DeviceBuffer> views = pages.stream().map(Spillable::acquire).toList();
            oldest.bufferAsync(outside.size());
            long before = Heap.allocatedBytes();
            for (int i = 0; i < 2000; i++) {
                try (BufferScope newer = tenant.scope()) {
                    newer.bufferAsync(MIB).cancel(false);
                }
            }
            long work = Heap.allocatedBytes() - before;
            views.forEach(DeviceBuffer::close);
            return work;
        } finally {
            pages.forEach(Spillable::close);
        }
    }

    @Test
    void aDecisionCostsTheSameHoweverManyBuffersTheOldestTaskHas() {
        long few = workOfCancellingBehindAHolderOf(1);
        assertThat(workOfCancellingBehindAHolderOf(2000)).isLessThan(3 * few);
    }
}
