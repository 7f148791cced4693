package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** One task, repeated and split. */
class RunTest extends OnSmallPool {
    private final AtomicInteger attempts = new AtomicInteger();

    private int takeMebibytes(BufferScope scope, int count) {
        attempts.incrementAndGet();
        scope.buffer(count * MIB);
        return count;
    }

    @Test
    void anInputIsSplitUntilItsPartsFitAndTheResultsKeepTheirOrder() {
        assertThat(all.run(129, OnSmallPool::halves, this::takeMebibytes)).containsExactly(64, 32, 33);
        assertThat(all.child("small", 10 * MIB).run(21, OnSmallPool::halves, this::takeMebibytes))
                .containsExactly(10, 5, 6);
    }

    @Test
    void anAllocationStraightFromThePoolSplitsToo() {
        assertThat(all.run(40, OnSmallPool::halves, (scope, size) -> {
            try (DeviceBuffer first = pool.buffer(size * MIB); DeviceBuffer second = pool.buffer(size * MIB)) {
                return (first.size() + second.size()) / MIB;
            }
        })).containsExactly(40L, 40L);
    }

    static Stream<Function<int[], List<int[]>>> uselessSplits() {
        return Stream.of(rows -> null, rows -> List.of(), List::of, rows -> List.of(new int[0], rows.clone()),
                rows -> List.of(new int[] {rows[0] + 1}, new int[] {-1}));
    }

    @ParameterizedTest
    @MethodSource("uselessSplits")
    void whatCannotBeSplitGetsThePoolsReport(Function<int[], List<int[]>> split) {
        assertThatThrownBy(() -> all.run(new int[] {1}, split, (scope, rows) -> scope.buffer(65 * MIB)))
                .isInstanceOf(GpuOutOfMemoryException.class).hasMessageContaining("limit reached: requested 65 MiB");
    }

    @Test
    void aSplitThatThrowsCarriesTheReport() {
        Function<Integer, List<Integer>> split = size -> {
            throw new UnsupportedOperationException("one row");
        };
        assertThatThrownBy(() -> all.run(65, split, this::takeMebibytes)).hasMessage("one row")
                .satisfies(e -> assertThat(e.getSuppressed()).hasOnlyElementsOfType(GpuOutOfMemoryException.class));
    }

    @Test
    void retriesAndSplitsCanBeInjected() {
        all.injectRetries(2);
        all.injectSplits(1);
        assertThat(all.child("job", 8 * MIB).run(4, OnSmallPool::halves, this::takeMebibytes)).containsExactly(2, 2);
        assertThat(attempts).hasValue(5);
        pool.injectOutOfMemory(1);
        assertThat(all.run(4, OnSmallPool::halves, this::takeMebibytes)).containsExactly(4);
        assertThat(attempts).hasValue(7);
        all.injectSplits(1);
        assertThatThrownBy(() -> all.run(1, OnSmallPool::halves, this::takeMebibytes)).hasMessageContaining("injected");
    }

    @Test
    void workThatSwallowsOrWrapsARollbackRunsAgain() {
        all.injectRetries(2);
        assertThat(OnSmallPool.<String>whole(all, scope -> {
            try {
                takeMebibytes(scope, 1);
                return "complete";
            } catch (RuntimeException e) {
                if (attempts.get() == 1) {
                    return "partial";
                }
                throw new AssertionError("no cause is given");
            }
        })).isEqualTo("complete");
    }

    @Test
    void aWrappedReportSplitsAndAHandledOneDoesNot() {
        assertThat(all.run(80, OnSmallPool::halves, (scope, size) -> {
            try {
                return takeMebibytes(scope, size);
            } catch (GpuOutOfMemoryException e) {
                throw new CompletionException(e);
            }
        })).containsExactly(40, 40);
        assertThat(all.run(80, OnSmallPool::halves, (scope, size) -> {
            try {
                return takeMebibytes(scope, size);
            } catch (GpuOutOfMemoryException e) {
                return takeMebibytes(scope, 1);
            }
        })).containsExactly(1);
    }

    @Test
    void keptBuffersThatNobodyReceivesAreClosed() {
        List<DeviceBuffer> kept = new ArrayList<>();
        assertThatThrownBy(() -> all.run(80, OnSmallPool::halves, (scope, size) -> {
            kept.add(scope.keep(scope.buffer(256)));
            takeMebibytes(scope, size);
            if (attempts.get() == 3) {
                throw new ArithmeticException("in the second part");
            }
            return scope.keep(scope.buffer(256));
        })).isInstanceOf(ArithmeticException.class);
        assertThat(kept).hasSize(3).allSatisfy(it -> assertThatThrownBy(it::address).hasMessageContaining("closed"));
    }

    /** A ForkJoinPool runs other jobs on a thread that joins, so the inner call may be a stranger's. */
    @Test
    void whatAnInnerCallKeptOutlastsTheFailureOfTheOuter() {
        List<DeviceBuffer> results = new ArrayList<>();
        assertThatThrownBy(() -> all.run(outer -> {
            results.add(all.run(inner -> inner.keep(marked(inner.buffer(256), 42))));
            throw new ArithmeticException();
        })).isInstanceOf(ArithmeticException.class);
        try (DeviceBuffer result = results.get(0)) {
            assertThat(markOf(result)).isEqualTo(42);
        }
    }

    @Test
    void anInnerCallThatMustWaitDoesNotSplitAnOuterThatHoldsNothing() {
        DeviceBuffer result = pool.buffer(48 * MIB);
        Worker<List<Long>> jobs = new Worker<>(() -> all.run(2, OnSmallPool::halves,
                (outer, unused) -> all.run(inner -> inner.buffer(24 * MIB).size())));
        awaitUntil(() -> pool.stats().outOfMemoryErrors() > 5);
        result.close();
        assertThat(jobs.result()).containsExactly(24 * MIB);
    }

    @Test
    void theFunctionThatSplitsWaitsForMemory() {
        Holder holder = hold(all, 56 * MIB);
        Worker<List<Integer>> job = new Worker<>(() -> all.run(80, size -> {
            pool.buffer(16 * MIB).close();
            return halves(size);
        }, this::takeMebibytes)).waiting();
        assertThat(all.stats().splits()).isZero();
        holder.finish();
        assertThat(job.result()).containsExactly(40, 40);
    }

    @Test
    void aTaskThatFillsThePoolByItselfFailsAtOnce() {
        try (BufferScope scope = all.scope()) {
            scope.buffer(1);
            assertThatThrownBy(() -> scope.buffer(63 * MIB)).hasMessageEndingWith("no other is running");
        }
    }

    @Test
    void anInnerCallSplitsFirstAndTheOuterWhenThatIsNotEnough() {
        assertThat(all.run(64, OnSmallPool::halves, (outer, size) -> {
            takeMebibytes(outer, size);
            return all.run(48, OnSmallPool::halves, this::takeMebibytes);
        })).containsExactly(List.of(24, 24), List.of(24, 24));
    }

    @Test
    void aRollbackOfTheOuterCallPassesThroughTheInner() {
        AtomicInteger outerAttempts = new AtomicInteger();
        all.injectRetries(1);
        whole(all, outer -> outerAttempts.incrementAndGet() + whole(all, inner -> takeMebibytes(outer, 1)));
        assertThat(List.of(outerAttempts.get(), attempts.get())).containsOnly(2);
    }

    @Test
    void memoryOutsideAnyTaskIsNotWaitedForForEver() {
        setTimeouts(NEVER, NEVER, SOON);
        try (DeviceBuffer weights = pool.buffer(48 * MIB)) {
            assertThat(all.run(24, OnSmallPool::halves, this::takeMebibytes)).containsExactly(12, 12);
            assertThatThrownBy(() -> whole(all, scope -> scope.buffer(weights.size())))
                    .hasMessageContaining("live 48 MiB").hasMessageContaining("no other is running");
        }
    }

    @Test
    void inputsAndResultsMayBeNull() {
        assertThat(all.<String, String>run(null, input -> List.of(), (scope, input) -> input)).containsOnlyNulls();
    }
}
