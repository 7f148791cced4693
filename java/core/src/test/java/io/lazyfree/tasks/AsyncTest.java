package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Requests that wait with no thread, or not at all. */
class AsyncTest extends OnSmallPool {
    private final Budget tenant = all.child("tenant", 16 * MIB);

    private BufferScope holding(long bytes) {
        BufferScope scope = tenant.scope();
        scope.buffer(bytes);
        return scope;
    }

    @Test
    void thousandsWaitOnAFewThreadsAndAreServedInOrder() {
        BufferScope holder = holding(16 * MIB);
        Queue<Integer> order = new ConcurrentLinkedQueue<>();
        int threads = Thread.activeCount();
        List<CompletableFuture<Void>> requests = IntStream.range(0, 3000).mapToObj(number -> {
            BufferScope scope = tenant.scope();
            return scope.bufferAsync(12 * MIB).thenRun(() -> order.add(number)).thenRun(scope::close);
        }).toList();
        assertThat(tenant.stats().waiting()).isEqualTo(3000);
        assertThat(Thread.activeCount()).isLessThan(threads + 10);
        holder.close();
        requests.forEach(CompletableFuture::join);
        assertThat(order).hasSize(3000);
        assertThat(List.copyOf(order)).isSorted();
    }

    @Test
    void cancellingOrClosingEndsARequestAndLetsTheNextGo() {
        try (BufferScope holder = holding(8 * MIB); BufferScope first = tenant.scope()) {
            BufferScope second = tenant.scope();
            CompletableFuture<DeviceBuffer> cancelled = first.bufferAsync(16 * MIB);
            CompletableFuture<DeviceBuffer> closed = second.bufferAsync(16 * MIB);
            cancelled.cancel(false);
            assertThat(tenant.stats().waiting()).isOne();
            try (BufferScope third = tenant.scope()) {
                CompletableFuture<DeviceBuffer> small = third.bufferAsync(MIB);
                assertThat(small).isNotDone();
                second.close();
                assertThat(closed).isCancelled();
                assertThat(small.join().size()).isEqualTo(MIB);
            }
            assertThat(holder.tryBuffer(8 * MIB)).isPresent();
            assertThatIllegalStateException().isThrownBy(() -> second.bufferAsync(1));
        }
        assertThat(pool.stats().failures()).isZero();
    }

    @Test
    void aCancellationThatRacesWithTheRoomLeavesNoBuffer() {
        try (BufferScope scope = tenant.scope()) {
            for (int round = 0; round < 500; round++) {
                BufferScope holder = holding(16 * MIB);
                CompletableFuture<DeviceBuffer> request = scope.bufferAsync(MIB);
                holder.close();
                // The delay moves the cancellation across the worker's try. Any outcome is right.
                LockSupport.parkNanos(round % 2 * round * 100L);
                if (!request.cancel(false)) {
                    request.join().close();
                }
                awaitUntil(() -> tenant.usedBytes() == 0);
            }
        }
    }

    @Test
    void aRequestEndsAsABlockingOneWould() {
        try (BufferScope holder = holding(16 * MIB); BufferScope scope = tenant.scope()) {
            assertThatThrownBy(holder.bufferAsync(17 * MIB)::join).hasCauseInstanceOf(GpuOutOfMemoryException.class);
            CompletableFuture<DeviceBuffer> unbounded = scope.bufferAsync(MIB);
            tenant.setMaxWait(SOON);
            assertThatThrownBy(scope.bufferAsync(MIB)::join).hasMessageContaining("timed out");
            tenant.close();
            assertThatThrownBy(unbounded::join).hasMessageContaining("tenant\" is closed");
        }
        assertThat(pool.stats().failures()).isEqualTo(2);
    }

    @Test
    void noneOfSeveralTimeOutsSplitsTheInput() {
        tenant.setMaxWait(SOON);
        try (BufferScope holder = holding(16 * MIB)) {
            assertThatThrownBy(() -> tenant.run(64, OnSmallPool::halves, (scope, rows) -> {
                CompletableFuture<DeviceBuffer> first = scope.bufferAsync(MIB);
                first.exceptionally(error -> null).join();
                return CompletableFuture.allOf(first, scope.bufferAsync(MIB)).join();
            })).hasMessageContaining("timed out");
            assertThat(holder.tryBuffer(1)).isEmpty();
        }
        assertThat(tenant.stats().splits()).isZero();
    }

    @Test
    void holdersThatAskAheadAreNotFailedForIt() {
        try (BufferScope first = tenant.scope(); BufferScope second = tenant.scope()) {
            List<DeviceBuffer> current = List.of(first.buffer(8 * MIB), second.buffer(8 * MIB));
            List<CompletableFuture<DeviceBuffer>> next =
                    List.of(first.bufferAsync(8 * MIB), second.bufferAsync(8 * MIB));
            awaitUntil(() -> tenant.stats().timeWaited().compareTo(SOON) > 0);
            current.forEach(DeviceBuffer::close);
            assertThat(next).extracting(request -> request.join().size()).containsOnly(8 * MIB);
        }
    }

    @Test
    void afterAStallTheYoungestHolderFails() {
        setTimeouts(SOON, NEVER, NEVER);
        try (BufferScope older = holding(8 * MIB)) {
            BufferScope younger = holding(8 * MIB);
            younger.bufferAsync(8 * MIB).whenComplete((buffer, error) -> younger.close());
            assertThat(older.bufferAsync(8 * MIB).join().size()).isEqualTo(8 * MIB);
        }
        assertThat(pool.stats().failures()).isOne();
    }

    @Test
    void aFailureLongAgoIsNoReasonToFailHoldersThatAskAhead() {
        setTimeouts(SOON, NEVER, NEVER);
        try (BufferScope older = holding(4 * MIB); BufferScope other = tenant.scope();
                BufferScope backlog = tenant.scope()) {
            BufferScope younger = holding(12 * MIB);
            CompletableFuture<DeviceBuffer> first = older.bufferAsync(4 * MIB);
            backlog.bufferAsync(16 * MIB);
            younger.bufferAsync(4 * MIB).whenComplete((buffer, error) -> younger.close());
            first.join();
            DeviceBuffer done = other.buffer(8 * MIB);
            Duration waited = tenant.stats().timeWaited();
            awaitUntil(() -> tenant.stats().timeWaited().compareTo(waited.plus(SOON)) > 0);

            setTimeouts(NEVER, NEVER, NEVER);
            List<CompletableFuture<DeviceBuffer>> next = List.of(older.bufferAsync(MIB), other.bufferAsync(MIB));
            awaitUntil(() -> tenant.stats().timeWaited().compareTo(waited.plus(SOON.multipliedBy(4))) > 0);
            done.close();
            assertThat(next).extracting(request -> request.join().size()).containsOnly(MIB);
        }
    }

    @Test
    void workThatWaitsAsynchronouslyIsRolledBack() {
        Worker<Long> younger;
        try (BufferScope older = holding(8 * MIB)) {
            younger = new Worker<>(() -> tenant.run(scope ->
                    scope.buffer(8 * MIB).size() + scope.bufferAsync(8 * MIB).join().size()));
            awaitUntil(() -> tenant.stats().waiting() == 1);
            older.buffer(8 * MIB);
        }
        assertThat(younger.result()).isEqualTo(16 * MIB);
        assertThat(tenant.stats().rollbacks()).isOne();
    }

    @Test
    void callbacksThatBlockHoldUpNoOtherRequest() {
        BufferScope holder = holding(16 * MIB);
        CountDownLatch allServed = new CountDownLatch(8);
        List<CompletableFuture<Void>> requests = Stream.generate(tenant::scope).limit(8)
                .map(scope -> scope.bufferAsync(MIB).thenRun(() -> meet(allServed)).thenRun(scope::close)).toList();
        holder.close();
        await(allServed);
        requests.forEach(CompletableFuture::join);
    }

    @Test
    void aTrySpillsButNeitherWaitsNorFails(@TempDir Path directory) {
        try (SpillStore store = SpillStore.create(pool, 0, directory); BufferScope scope = tenant.scope()) {
            store.add(scope.buffer(12 * MIB));
            assertThat(scope.tryBuffer(12 * MIB)).isPresent();
            assertThat(scope.tryBuffer(12 * MIB)).isEmpty();
            assertThat(scope.tryBuffer(Long.MAX_VALUE)).isEmpty();
        }
        assertThat(List.of(pool.stats().failures(), pool.stats().timeWaited().toNanos())).containsOnly(0L);
    }

    @Test
    void cancellingAnAnswerClosesItsScopeAndEndsItsRequest() {
        try (BufferScope holder = holding(16 * MIB)) {
            BufferScope scope = tenant.scope();
            CompletableFuture<Long> answer = scope.bufferAsync(MIB).thenApply(DeviceBuffer::size);
            answer.whenComplete((result, error) -> scope.close());
            answer.cancel(false);
            assertThat(tenant.stats().waiting()).isZero();
            assertThatIllegalStateException().isThrownBy(() -> scope.buffer(1));
            assertThat(holder.tryBuffer(1)).isEmpty();
        }
    }

    @Test
    void theCallbackOfACancelledRequestFindsItsScopesMemoryFree() {
        try (BufferScope other = holding(4 * MIB)) {
            BufferScope scope = holding(12 * MIB);
            CompletableFuture<Boolean> found =
                    scope.bufferAsync(4 * MIB).handle((buffer, error) -> other.tryBuffer(12 * MIB).isPresent());
            scope.close();
            assertThat(found).isCompletedWithValue(true);
        }
    }

    @Test
    void aTryThatIsUnderWayDoesNotTakeWhatItsClosingScopeFrees() {
        BufferScope scope = holding(12 * MIB);
        Thread caller = Thread.currentThread();
        CompletableFuture<Thread> closer = new CompletableFuture<>();
        pool.addSpillHandler(bytes -> {
            if (Thread.currentThread() == caller) {
                return false;
            }
            scope.close();
            return closer.complete(Thread.currentThread());
        });
        CompletableFuture<DeviceBuffer> request = scope.bufferAsync(8 * MIB);
        Thread worker = closer.join();
        awaitUntil(() -> worker.getState() != Thread.State.RUNNABLE && worker.getState() != Thread.State.BLOCKED);
        assertThat(request).isCancelled();
        assertThat(pool.stats().allocations()).isOne();
    }
}
