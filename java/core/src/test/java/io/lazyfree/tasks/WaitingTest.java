package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.BufferScope;
import io.lazyfree.CaptureScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What begins and ends a wait. */
class WaitingTest extends OnSmallPool {
    @Test
    void budgetsCompeteForThePoolsOwnLimit() {
        Holder holder = hold(Budget.of(pool, "first", 48 * MIB), 48 * MIB);
        Worker<Long> waiter = ask(Budget.of(pool, "second", 48 * MIB), 48 * MIB).waiting();
        holder.finish();
        assertThat(waiter.result()).isEqualTo(48 * MIB);
    }

    @Test
    void aFullBudgetHoldsUpNoOther() {
        Budget tenant = all.child("tenant", 16 * MIB);
        Holder holder = hold(tenant, 16 * MIB);
        Worker<Long> waiter = ask(tenant, MIB).waiting();
        assertThat(ask(all.child("other", 16 * MIB), 16 * MIB).result()).isEqualTo(16 * MIB);
        holder.finish();
        assertThat(waiter.result()).isEqualTo(MIB);
    }

    @Test
    void anAllocationStraightFromThePoolWaitsOnlyInATask() {
        Holder holder = hold(all, 48 * MIB);
        assertThatThrownBy(() -> pool.allocate(24 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
        Worker<Long> waiter = new Worker<>(() -> whole(all, scope -> pool.allocate(24 * MIB))).waiting();
        holder.finish();
        assertThat(pool.sizeOf(waiter.result())).isEqualTo(24 * MIB);
        pool.free(waiter.result());
    }

    @Test
    void aFreeOutsideAnyTaskEndsAWait() {
        Budget tenant = all.child("tenant", 16 * MIB);
        DeviceBuffer kept = whole(tenant, scope -> scope.keep(scope.buffer(12 * MIB)));
        long raw = pool.allocate(40 * MIB);
        Holder holder = hold(tenant, 2 * MIB);
        Worker<Long> inTenant = ask(tenant, 8 * MIB).waiting();
        Worker<Long> inPool = ask(all, 32 * MIB).waiting();
        kept.close();
        assertThat(inTenant.result()).isEqualTo(8 * MIB);
        pool.free(raw);
        assertThat(inPool.result()).isEqualTo(32 * MIB);
        holder.finish();
    }

    @Test
    void whatCannotBeSplitWaitsForMemoryOutsideAnyTask() {
        DeviceBuffer result = whole(all, scope -> scope.keep(scope.buffer(48 * MIB)));
        Worker<Long> waiter = ask(all, 24 * MIB).waiting();
        // The task that frees it is younger, but asks for nothing.
        whole(all, scope -> {
            result.close();
            return 0;
        });
        assertThat(waiter.result()).isEqualTo(24 * MIB);
    }

    @Test
    void aChangedLimitAppliesToThoseWhoWait() {
        Budget tenant = all.child("tenant", 16 * MIB);
        Holder holder = hold(tenant, 12 * MIB);
        Worker<Long> waiter = ask(tenant, 8 * MIB).waiting();
        tenant.setLimit(20 * MIB);
        assertThat(waiter.result()).isEqualTo(8 * MIB);
        Worker<Long> tooLarge = ask(tenant, 16 * MIB).waiting();
        tenant.setLimit(14 * MIB);
        assertThatThrownBy(tooLarge::result).hasMessageContaining("12 MiB of 14 MiB");
        holder.finish();
    }

    @Test
    void aLoweredLimitFailsNoRequestThatDoesNotCountAgainstIt() {
        Budget tenant = all.child("tenant", 32 * MIB);
        Holder holder = hold(all, 64 * MIB);
        Worker<Long> direct = new Worker<>(() -> tenant.run(scope -> pool.allocate(16 * MIB))).waiting();
        tenant.setLimit(8 * MIB);
        holder.finish();
        pool.free(direct.result());
    }

    @Test
    void aRequestThatIsTooLargeForAParentDoesNotWaitForTheChild() {
        Budget job = all.child("tenant", 16 * MIB).child("job", 24 * MIB);
        try (BufferScope holder = job.scope(); BufferScope scope = job.scope()) {
            holder.buffer(8 * MIB);
            CompletableFuture<DeviceBuffer> request = scope.bufferAsync(20 * MIB);
            assertThatThrownBy(() -> request.getNow(null)).hasMessageContaining("reached (\"all/tenant\" 8 MiB");
        }
    }

    @Test
    void smallNewcomersQueueBehindALargeOlderTask() {
        List<String> order = new CopyOnWriteArrayList<>();
        Holder holder = hold(all, 8 * MIB);
        Worker<Boolean> large = new Worker<>(() -> whole(all, it -> it.buffer(64 * MIB) != null && order.add("large")));
        large.waiting();
        Worker<Boolean> small = new Worker<>(() -> whole(all, it -> it.buffer(256) != null && order.add("small")));
        small.waiting();
        holder.finish();
        List.of(large, small).forEach(Worker::result);
        assertThat(order).containsExactly("large", "small");
    }

    @Test
    void memoryOfAnotherBudgetLetsNoTaskPass() {
        Budget tenant = all.child("tenant", 16 * MIB);
        Holder holder = hold(tenant, 4 * MIB);
        Worker<Long> large = ask(tenant, 16 * MIB).waiting();
        Worker<Long> small = new Worker<>(() -> all.run(outer ->
                outer.buffer(MIB).size() + tenant.run(inner -> inner.buffer(MIB).size()))).waiting();
        holder.finish();
        assertThat(List.of(large.result(), small.result())).containsExactly(16 * MIB, 2 * MIB);
    }

    @Test
    void workThatTakesStraightFromThePoolQueuesBeforeItBegins() {
        pool.free(all.run(scope -> pool.allocate(256)));
        Holder holder = hold(all, 8 * MIB);
        Worker<Long> large = ask(all, 64 * MIB).waiting();
        Worker<Long> small = new Worker<>(() -> all.run(scope -> large.result())).waiting();
        holder.finish();
        assertThat(small.result()).isEqualTo(64 * MIB);
    }

    @Test
    void anInterruptEndsAWaitAndStaysSet() {
        Holder holder = hold(all, 48 * MIB);
        Worker<Boolean> waiter = new Worker<>(() -> {
            assertThatThrownBy(() -> whole(all, scope -> scope.buffer(MIB).size() + scope.buffer(24 * MIB).size()))
                    .isInstanceOf(CancellationException.class).hasCauseInstanceOf(InterruptedException.class);
            return Thread.currentThread().isInterrupted();
        }).waiting();
        Worker<Long> behind = ask(all, MIB).waiting();
        waiter.thread.interrupt();
        assertThat(waiter.result()).isTrue();
        assertThat(behind.result()).isEqualTo(MIB);
        holder.finish();
    }

    @Test
    void aTimeOutGivesTheReportAndSplitsNothing() {
        Holder holder = hold(all, 48 * MIB);
        Budget hurried = all.child("hurried", Long.MAX_VALUE);
        hurried.setMaxWait(Duration.ofMillis(20));
        assertThatThrownBy(() -> hurried.child("job", 64 * MIB).run(24, OnSmallPool::halves,
                (scope, size) -> scope.buffer(size * MIB))).isInstanceOf(GpuOutOfMemoryException.class)
                .hasMessageContaining("requested 24 MiB").hasMessageEndingWith("timed out after waiting 20 ms");
        Worker<Long> older = ask(all, 24 * MIB).waiting();
        assertThatThrownBy(ask(hurried, MIB)::result).hasMessageContainingAll("older tasks come first", "timed out");
        holder.finish();
        older.result();
    }

    @Test
    void closingABudgetOrThePoolEndsTheWaits() {
        Budget tenant = all.child("tenant", Long.MAX_VALUE);
        Holder holder = hold(all, 48 * MIB);
        Worker<Long> first = ask(all, 24 * MIB).waiting();
        Worker<Long> inTenant = ask(tenant.child("job", 64 * MIB), 24 * MIB).waiting();
        Worker<Long> last = ask(all, 24 * MIB).waiting();
        tenant.close();
        assertThatIllegalStateException().isThrownBy(inTenant::result).withMessageContaining("tenant\" is closed");
        pool.close();
        List.of(first, last).forEach(it -> assertThatThrownBy(it::result).hasMessage("the pool is closed"));
        holder.finish();
    }

    @Test
    void scopesOfOneThreadWaitForEachOther() {
        BufferScope first = all.scope();
        Worker<Long> second = new Worker<>(() -> {
            first.buffer(48 * MIB);
            try (BufferScope handedOn = all.scope(); BufferScope scope = all.scope()) {
                handedOn.buffer(MIB);
                return scope.buffer(48 * MIB).size();
            }
        }).waiting();
        first.close();
        assertThat(second.result()).isEqualTo(48 * MIB);
    }

    @Test
    void aScopeHoldsWhatItsThreadTakesFromThePool() {
        setTimeouts(NEVER, NEVER, SOON);
        Worker<List<Integer>> waiter;
        BufferScope task = all.scope();
        try (task) {
            long address = pool.allocate(48 * MIB);
            waiter = new Worker<>(() -> all.run(24, OnSmallPool::halves, (scope, size) -> {
                scope.buffer(size * MIB);
                return size;
            }));
            awaitUntil(() -> pool.stats().timeWaited().compareTo(SOON.multipliedBy(2)) > 0);
            // Once this task has ended, the short timeout would race with the waiter's thread.
            setTimeouts(NEVER, NEVER, NEVER);
            pool.free(address);
        }
        assertThat(waiter.result()).containsExactly(24);
    }

    @Test
    void aRequestThatOnlyACaptureHoldsUpWaitsForItsEnd(@TempDir Path directory) {
        try (GpuStream captured = pool.register(0x7000); GpuStream other = pool.register(0x8000);
                SpillStore store = SpillStore.create(pool, 64 * MIB, directory)) {
            store.add(pool.buffer(48 * MIB, captured));
            CaptureScope capture = pool.beginCapture(captured);
            Worker<List<Long>> waiter = new Worker<>(() ->
                    all.run(48, OnSmallPool::halves, (scope, size) -> scope.buffer(size * MIB, other).size()));
            awaitUntil(() -> pool.stats().outOfMemoryErrors() > 5);
            capture.close();
            assertThat(waiter.result()).containsExactly(48 * MIB);
        }
    }

    @Test
    void aForkJoinPoolMakesUpForAWorkerThatWaits() throws Exception {
        Holder holder = hold(all, 48 * MIB);
        ForkJoinPool workers = new ForkJoinPool(1);
        Future<Long> waiter = workers.submit(() -> all.run(scope -> scope.buffer(24 * MIB).size()));
        awaitUntil(() -> all.stats().waiting() == 1);
        workers.execute(holder.release()::countDown);
        assertThat(waiter.get()).isEqualTo(24 * MIB);
        workers.shutdown();
    }

    @Test
    void aHundredTasksThatEachNeedMostOfThePoolAllSucceed() throws Exception {
        assertThat(runMany(Executors.newFixedThreadPool(4), 100)).isEqualTo(100);
    }

    @Test
    void thousandsOfVirtualThreadsCanWait() throws Exception {
        assumeTrue(Runtime.version().feature() >= 21, "this JDK has no virtual threads");
        Object threads = Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        assertThat(runMany((ExecutorService) threads, 5000)).isEqualTo(5000);
    }

    private int runMany(ExecutorService threads, int tasks) throws Exception {
        AtomicInteger finished = new AtomicInteger();
        CountDownLatch bothHoldOne = new CountDownLatch(2);
        List<Future<Integer>> futures = new ArrayList<>();
        setTimeouts(Duration.ofSeconds(1), NEVER, NEVER);
        for (int i = 0; i < tasks; i++) {
            futures.add(threads.submit(() -> whole(all, scope -> {
                scope.buffer(24 * MIB);
                meet(bothHoldOne);
                Thread.yield();
                scope.buffer(24 * MIB);
                return finished.incrementAndGet();
            })));
        }
        threads.shutdown();
        for (Future<Integer> future : futures) {
            future.get();
        }
        return finished.get();
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aRequestToThePoolGoesOnInTheNextTaskOutWhenItsScopeOrBudgetCloses(boolean closesBudget) {
        Budget inner = all.child("inner", MIB);
        CompletableFuture<BufferScope> opened = new CompletableFuture<>();
        Holder holder = hold(all, 48 * MIB);
        Worker<Long> waiter = new Worker<>(() -> all.run(work -> {
            opened.complete(inner.scope());
            try (DeviceBuffer buffer = pool.buffer(48 * MIB)) {
                return buffer.size();
            }
        })).waiting();
        try (BufferScope scope = opened.join()) {
            Runnable closing = closesBudget ? inner::close : scope::close;
            closing.run();
            holder.finish();
            assertThat(waiter.result()).isEqualTo(48 * MIB);
        }
    }
}
