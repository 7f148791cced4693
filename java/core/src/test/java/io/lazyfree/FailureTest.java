package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.logging.Level;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** A lack of room that reaches the caller is counted, logged, traced and dumped once, and no other is. */
@Timeout(120)
class FailureTest {
    private final Fixtures.Log log = new Fixtures.Log(Level.WARNING);
    @TempDir
    Path folder;
    private Path dumps;
    private GpuPool pool;
    private Budget all;

    @BeforeEach
    void open() throws IOException {
        dumps = Files.createDirectory(folder.resolve("dumps"));
        pool = simulated().limit(8 * MIB).name("job").freeLeaks(true).recordTrace(folder.resolve("trace.csv"))
                .option("flight-recorder", dumps + "/").build();
        all = Budget.of(pool, "all", Long.MAX_VALUE);
    }

    @AfterEach
    void close() {
        log.close();
        pool.close();
    }

    /** Reads the files with the pool still open, as after a halt. Returns the trace's lines on the failures. */
    private List<String> recorded(int failures) throws IOException {
        assertThat(pool.stats().failures()).isEqualTo(failures);
        assertThat(log.messages()).filteredOn(line -> line.startsWith("job: out of GPU memory")).hasSize(failures);
        assertThat(dumps.toFile().list()).hasSize(failures);
        return assertThat(Files.readAllLines(folder.resolve("trace.csv")))
                .filteredOn(line -> line.startsWith("#lazyfree failed")).hasSize(failures).actual()
                .stream().map(String::valueOf).toList();
    }

    /** Returns the dump that the report names. */
    private static String fails(ThrowingCallable request) throws IOException {
        Throwable thrown = catchThrowable(request);
        assertThat(thrown).isInstanceOf(GpuOutOfMemoryException.class).hasMessageContaining("; dumped to ");
        return Files.readString(Path.of(thrown.getMessage().split("; dumped to ")[1]));
    }

    private static List<Long> halves(long bytes) {
        return bytes <= MIB ? List.of() : List.of(bytes / 2, bytes / 2);
    }

    private static void whole(Budget budget, Consumer<BufferScope> work) {
        budget.run(0, input -> List.of(), (scope, input) -> {
            work.accept(scope);
            return 0;
        });
    }

    @Test
    void eachWayOfAskingThePoolFailsOnce() throws IOException {
        pool.allocate(6 * MIB, AllocationTag.of("weights"));
        pool.addSpillHandler(bytes -> true);
        assertThat(fails(() -> pool.allocate(4 * MIB, GpuStream.of(0x7000), AllocationTag.of("scratch"))))
                .contains("tag weights", "stream=0x7000 tag=scratch verdict=LIMIT_REACHED");
        fails(() -> pool.buffer(4 * MIB));
        fails(() -> pool.scope().buffer(4 * MIB));
        fails(() -> KernelHeap.create(pool, 4 * MIB));
        assertThat(recorded(4)).noneMatch(line -> line.contains("budget="));
    }

    @Test
    void whatIsRescuedOrOnlyTriedIsNoFailure() throws IOException {
        try (SpillStore store = SpillStore.create(pool, 8 * MIB, folder)) {
            Spillable first = store.add(pool.buffer(6 * MIB));
            store.add(pool.buffer(6 * MIB));
            first.acquire().close();
            assertThat(pool.tryReuse(6 * MIB)).isZero();
        }
        pool.buffer(6 * MIB);
        pool.free(pool.allocate(6 * MIB));
        all.injectRetries(2);
        all.injectSplits(1);
        assertThat(all.run(32 * MIB, FailureTest::halves, (scope, bytes) -> scope.buffer(bytes).size())).hasSize(4);
        assertThat(all.run(16 * MIB, FailureTest::halves, (scope, bytes) -> {
            pool.free(pool.allocate(bytes));
            return bytes;
        })).hasSize(2);
        assertThat(pool.stats().outOfMemoryErrors()).isGreaterThan(4);
        recorded(0);
    }

    @Test
    void aSplitRescuesWhereverInTheWorkTheReportArose() throws IOException {
        try (BufferScope outer = all.scope()) {
            List<Consumer<Long>> ways = List.of(
                    bytes -> outer.buffer(bytes).close(),
                    bytes -> whole(all, inner -> inner.buffer(bytes)));
            for (Consumer<Long> way : ways) {
                assertThat(all.run(16 * MIB, FailureTest::halves, (scope, bytes) -> {
                    way.accept(bytes);
                    return bytes;
                })).hasSize(2);
            }
        }
        assertThat(all.run(16 * MIB, FailureTest::halves, (scope, bytes) ->
                CompletableFuture.supplyAsync(() -> scope.buffer(bytes).size()).join())).hasSize(2);
        recorded(0);
    }

    @Test
    void workThatCannotBeSplitFailsAsItStoodBeforeItsBuffersWereClosed() throws IOException {
        String dump = fails(() -> whole(all, outer -> whole(all, scope -> {
            scope.buffer(6 * MIB);
            scope.buffer(4 * MIB);
        })));
        assertThat(dump).doesNotContain(",free,");
        assertThat(recorded(1).get(0)).contains("verdict=LIMIT_REACHED liveBytes=" + 6 * MIB).doesNotContain("budget=");
    }

    @Test
    void aReportThatTheWorkCatchesHasReachedItsCaller() throws IOException {
        whole(all, scope -> {
            for (int i = 0; i < 3; i++) {
                assertThatThrownBy(() -> scope.buffer(9 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
            }
        });
        recorded(3);
    }

    @Test
    void aBudgetsRefusalNamesTheBudget() throws IOException {
        Budget small = all.child("small", 2 * MIB);
        fails(() -> whole(small, scope -> scope.buffer(4 * MIB)));
        try (BufferScope scope = small.scope(); SpillStore store = SpillStore.create(pool, 0, folder)) {
            Spillable away = store.add(scope.buffer(2 * MIB));
            scope.buffer(2 * MIB);
            fails(() -> scope.buffer(MIB));
            fails(away::acquire);
        }
        assertThat(recorded(3)).allMatch(line -> line.endsWith(" budget=all/small"));
    }

    @Test
    void aWaitThatTimesOutIsRecordedBeforeTheWorkHearsOfIt() throws IOException {
        all.setMaxWait(Duration.ZERO);
        try (BufferScope ofAnotherTask = CompletableFuture.supplyAsync(all::scope).join()) {
            ofAnotherTask.buffer(6 * MIB);
            whole(all, scope -> assertThatThrownBy(() -> scope.buffer(4 * MIB))
                    .hasMessageContainingAll("timed out", "; dumped to "));
        }
        recorded(1);
    }

    @Test
    void aHandlerThatThrowsEndsTheRequestOnceWhateverItThrows() throws IOException {
        pool.allocate(6 * MIB);
        SpillHandler broken = bytes -> {
            throw new IllegalStateException("the disk is full");
        };
        pool.addSpillHandler(broken);
        assertThat(catchThrowable(() -> pool.allocate(4 * MIB)).getSuppressed()).singleElement()
                .asString().contains("; dumped to ");
        pool.removeSpillHandler(broken);
        pool.addSpillHandler(bytes -> pool.allocate(4 * MIB) != 0);
        fails(() -> pool.allocate(4 * MIB));
        recorded(2);
    }

    @Test
    void aDumpOnDemandOverwritesNothingAndIsNoFailure() throws IOException {
        pool.allocate(1234);
        Path file = folder.resolve("now.csv");
        assertThat(pool.dump(file)).isEqualTo(file);
        assertThat(pool.dump(file)).isNotEqualTo(file).hasParent(folder).content().contains("name=job", ",1234,");
        assertThatIllegalArgumentException().isThrownBy(() -> pool.dump(folder.resolve("missing/now.csv")))
                .withMessageContaining("missing");
        assertThatIllegalArgumentException().isThrownBy(() -> simulated().name("two\nlines"));
        recorded(0);
    }
}
