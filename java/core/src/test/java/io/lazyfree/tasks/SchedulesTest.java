package io.lazyfree.tasks;

import static io.lazyfree.Await.awaitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.BufferScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.tasks.Timeouts;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Seeded mixes of every kind of request, in two pools. The seed fixes what each task does, and the threads choose the
 * order. Stalls are short here, but no wait times out. The variable {@code LAZYFREE_SCHEDULES} asks for more seeds.
 */
class SchedulesTest extends OnSmallPool {
    private static final int THREADS = 6;
    private static final int TASKS = 12;
    private static final long BYTES_PER_ROW = 2 * MIB;

    private final GpuPool second = GpuPool.builder().simulated(1L << 30).limit(48 * MIB).build();
    private final Budget onSecond = Budget.of(second, "y", 40 * MIB);
    private final Budget left = all.child("left", 40 * MIB);
    private final List<Budget> budgets = List.of(all, left, left.child("job", 24 * MIB),
            all.child("right", 40 * MIB), Budget.of(pool, "x", 48 * MIB), onSecond);
    private final Lock model = new ReentrantLock();
    private final List<Spillable> tables = new ArrayList<>();

    record Rows(int first, int count) {
        List<Rows> halves() {
            return count < 2 ? List.of()
                    : List.of(new Rows(first, count / 2), new Rows(first + count / 2, count - count / 2));
        }

        List<Integer> numbers() {
            return IntStream.range(first, first + count).boxed().toList();
        }
    }

    static LongStream seeds() {
        return LongStream.range(0, Long.parseLong(System.getenv().getOrDefault("LAZYFREE_SCHEDULES", "12")));
    }

    @ParameterizedTest
    @MethodSource("seeds")
    void everyRowIsDoneOnce(long seed, @TempDir Path directory) {
        long soon = SOON.toNanos();
        long never = NEVER.toNanos();
        budgets.forEach(budget -> setTimeouts(budget, new Timeouts(soon, 2 * soon, never, never, never)));
        try (second; SpillStore store = SpillStore.create(pool, 2 * MIB, directory)) {
            for (int i = 0; i < 6; i++) {
                int mark = i;
                tables.add(whole(budgets.get(i % 4), scope -> store.add(marked(scope.buffer(MIB / 2), mark))));
            }
            Queue<Integer> done = new ConcurrentLinkedQueue<>();
            SplittableRandom seeds = new SplittableRandom(seed);
            int rows = IntStream.range(0, THREADS).mapToObj(thread -> {
                SplittableRandom random = seeds.split();
                return new Worker<>(() -> runTasks(thread << 16, random, done));
            }).toList().stream().mapToInt(Worker::result).sum();
            assertThat(done).hasSize(rows).doesNotHaveDuplicates();
            tables.forEach(Spillable::close);
            // A request that was cancelled during its try gives the buffer back on a thread of its own.
            awaitUntil(() -> budgets.stream().allMatch(budget -> budget.usedBytes() + budget.stats().waiting() == 0));
            assertThat(second.stats().liveBytes()).isZero();
        }
        assertThat(directory).isEmptyDirectory();
    }

    private int runTasks(int firstRow, SplittableRandom random, Queue<Integer> done) {
        int next = firstRow;
        for (int task = 0; task < TASKS; task++) {
            Rows rows = new Rows(next, 1 + random.nextInt(24));
            next += rows.count();
            Budget budget = pick(random);
            switch (random.nextInt(10)) {
                case 0 -> budget.injectRetries(1);
                case 1 -> left.setLimit((24 + random.nextInt(24)) * MIB);
                case 2 -> unrepeatable(budget, random);
                case 3, 4 -> asynchronous(budget, random);
                default -> { }
            }
            List<Integer> result = run(budget, rows, random.nextLong(), 0);
            assertThat(result).isEqualTo(rows.numbers());
            done.addAll(result);
        }
        return next - firstRow;
    }

    private Budget pick(SplittableRandom random) {
        return budgets.get(random.nextInt(budgets.size()));
    }

    private void unrepeatable(Budget budget, SplittableRandom random) {
        // A scope that any thread may go on with is not known to wait, so only a time-out would end some of these.
        try (BufferScope scope = (BufferScope) Facades.unwrap(budget).openScope(true)) {
            scope.buffer(BYTES_PER_ROW);
            Rows rows = new Rows(0, 12);
            assertThat(run(pick(random), rows, random.nextLong(), 1)).isEqualTo(rows.numbers());
            scope.buffer(3 * BYTES_PER_ROW);
        } catch (GpuOutOfMemoryException e) {
            assertThat(e).hasMessageContaining("cannot go on");
        }
    }

    /** Several requests with no thread, of which some are cancelled and some lose their scopes. */
    private static void asynchronous(Budget budget, SplittableRandom random) {
        List<CompletableFuture<?>> requests = new ArrayList<>();
        for (int count = 1 + random.nextInt(6); count > 0; count--) {
            BufferScope scope = budget.scope();
            CompletableFuture<DeviceBuffer> request = scope.bufferAsync((1 + random.nextInt(10)) * BYTES_PER_ROW);
            requests.add(request.handle((buffer, error) -> {
                scope.close();
                assertThat(error == null || error instanceof CancellationException).as("%s", error).isTrue();
                return null;
            }));
            switch (random.nextInt(4)) {
                case 0 -> request.cancel(false);
                case 1 -> scope.close();
                default -> { }
            }
        }
        requests.forEach(CompletableFuture::join);
    }

    private List<Integer> run(Budget budget, Rows rows, long seed, int depth) {
        return budget.run(rows, Rows::halves, (scope, part) -> {
            SplittableRandom random = new SplittableRandom(seed + part.hashCode());
            DeviceBuffer input = scope.buffer(part.count() * BYTES_PER_ROW);
            input.copyFrom(new int[] {part.first(), part.count()});
            for (int step = random.nextInt(3); step >= 0; step--) {
                Thread.yield();
                if (budget == onSecond) {
                    // Only a task of the first pool waits for what it takes from that.
                    long nested = random.nextLong();
                    all.run(unused -> request(scope, part, new SplittableRandom(nested), 1));
                } else {
                    request(scope, part, random, depth);
                }
                assertThat(budget.usedBytes()).isLessThanOrEqualTo(Math.max(budget.limit(), 48 * MIB));
            }
            int[] back = new int[2];
            input.copyTo(back);
            return new Rows(back[0], back[1]).numbers();
        }).stream().flatMap(List::stream).toList();
    }

    private Rows request(BufferScope scope, Rows part, SplittableRandom random, int depth) {
        long bytes = (1 + random.nextInt(part.count())) * BYTES_PER_ROW;
        int table = random.nextInt(tables.size());
        switch (random.nextInt(depth == 0 ? 11 : 9)) {
            case 0 -> scope.buffer(bytes);
            case 1 -> scope.buffer(bytes).close();
            case 2 -> new Worker<>(() -> scope.buffer(bytes)).result();
            case 3 -> {
                try (DeviceBuffer direct = pool.buffer(bytes)) {
                    scope.buffer(direct.size() / 2);
                }
            }
            case 4, 5 -> {
                Spillable chosen = tables.get(table);
                try (DeviceBuffer held = random.nextBoolean() ? chosen.acquire() : chosen.acquireReadOnly()) {
                    scope.buffer(bytes).close();
                    assertThat(markOf(held)).isEqualTo(table);
                }
            }
            case 6 -> scope.bufferAsync(bytes).join();
            case 7 -> scope.bufferAsync(bytes).cancel(false);
            // Stands for a kernel. Nothing depends on how long it takes.
            case 8 -> LockSupport.parkNanos(random.nextLong(SOON.toNanos() / 10));
            case 9 -> {
                // Other holders block on the lock while this one waits for their memory.
                model.lock();
                try {
                    scope.buffer(bytes).close();
                } finally {
                    model.unlock();
                }
            }
            default -> assertThat(run(pick(random), part, random.nextLong(), 1)).isEqualTo(part.numbers());
        }
        return part;
    }
}
