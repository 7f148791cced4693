package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import com.google.gson.JsonObject;
import io.lazyfree.AllocationTag;
import io.lazyfree.BufferScope;
import io.lazyfree.CaptureScope;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuOutOfMemoryException.Verdict;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.TagUsage;
import io.lazyfree.tasks.Budget;
import io.lazyfree.tools.Fixtures.Run;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A job runs out of memory, and what it left on disk brings the failure back with no option given. */
class DumpTest {
    private static final AllocationTag WEIGHTS = AllocationTag.of("weights");
    private static final AllocationTag CACHE = AllocationTag.of("cache <b>, \"100%\"");
    /** More than the flight recorder's ring holds. */
    private static final int PAIRS = 20_000;

    @TempDir
    Path directory;

    private GpuPoolBuilder job() {
        return GpuPool.builder().simulated(1024 * MIB).limit(128 * MIB).name("training")
                .flightRecorder(dump()).recordTrace(trace());
    }

    private Path dump() {
        return directory.resolve("dump.csv");
    }

    private Path trace() {
        return directory.resolve("trace.csv");
    }

    /** Three threads, each with a stream and a tag, allocate at once and leave a few blocks live. */
    private static void work(GpuPool pool, int pairs) {
        IntStream.range(0, 3).mapToObj(worker -> CompletableFuture.runAsync(() -> {
            GpuStream stream = worker == 0 ? GpuStream.PER_THREAD : GpuStream.of(0x1000L * worker);
            AllocationTag tag = AllocationTag.of("worker " + worker);
            Random random = new Random(worker);
            long[] blocks = new long[8];
            for (int pair = 0; pair < pairs / 3; pair++) {
                int slot = random.nextInt(blocks.length);
                pool.free(blocks[slot], stream);
                blocks[slot] = pool.allocate(1 + random.nextInt(100_000), stream, tag);
            }
        }, task -> new Thread(task).start())).toList().forEach(CompletableFuture::join);
    }

    private static GpuOutOfMemoryException failure(Runnable request) {
        return catchThrowableOfType(GpuOutOfMemoryException.class, request::run);
    }

    private static JsonObject last(JsonObject owner, String list) {
        return owner.getAsJsonArray(list).get(owner.getAsJsonArray(list).size() - 1).getAsJsonObject();
    }

    private static List<TagUsage> holders(JsonObject owner) {
        return owner.getAsJsonArray("holders").asList().stream().map(each -> each.getAsJsonObject()).map(holder ->
                new TagUsage(holder.get("tag").getAsString(), holder.get("bytes").getAsLong(),
                        holder.get("blocks").getAsLong())).toList();
    }

    private static Run assertReproduced(Path file, GpuOutOfMemoryException inJob, Verdict verdict) {
        assertThat(inJob.verdict()).isEqualTo(verdict);
        Run run = run("replay", file, "--json");
        assertThat(run.code()).as(run.err()).isEqualTo(Main.OUT_OF_MEMORY);
        JsonObject report = last(run.json().getAsJsonObject("recordedFailures"), "reports");
        assertThat(report.get("verdict").getAsString()).isEqualTo(verdict.name());
        assertThat(report.get("liveBytes").getAsLong()).isEqualTo(inJob.liveBytes());
        assertThat(report.get("idleBytes").getAsLong()).isEqualTo(inJob.idleBytes());
        assertThat(holders(report)).containsExactlyInAnyOrderElementsOf(inJob.holders());
        assertThat(holders(last(run.json(), "failures"))).containsExactlyInAnyOrderElementsOf(inJob.holders());

        long enough = run.number("smallestLimit", "toAvoidRealFailuresBytes");
        assertThat(enough).isGreaterThan(inJob.limitBytes());
        assertThat(run("replay", file, "--no-find-limit", "--limit", enough).code()).isEqualTo(Main.OK);
        assertThat(run("replay", file, "--no-find-limit", "--limit", enough - 2 * MIB).code())
                .isEqualTo(Main.OUT_OF_MEMORY);
        return run;
    }

    @ParameterizedTest
    @ValueSource(strings = {"strategy=pool", "strategy=eager", "strategy=driver-pool", "plainSegments=true",
        "memory=pinned-host", "debug=true", "initialSize=64m"})
    void theLimitIsReached(String option) {
        GpuOutOfMemoryException inJob;
        try (GpuPool pool = job().option(option.split("=")[0], option.split("=")[1]).build()) {
            pool.allocate(70 * MIB, WEIGHTS);
            work(pool, 300);
            pool.trim();
            inJob = failure(() -> pool.allocate(60 * MIB, GpuStream.of(0x1000), CACHE));
        }
        assertReproduced(dump(), inJob, Verdict.LIMIT_REACHED);
        assertReproduced(trace(), inJob, Verdict.LIMIT_REACHED);
    }

    @Test
    void pagesArePinnedByBlocksOlderThanTheRing() throws IOException {
        GpuOutOfMemoryException inJob;
        try (GpuPool pool = job().build()) {
            long[] blocks = IntStream.range(0, 400).mapToLong(block -> pool.allocate(MIB / 4, CACHE)).toArray();
            IntStream.range(0, blocks.length).filter(block -> block % 8 != 0)
                    .forEach(block -> pool.free(blocks[block]));
            work(pool, PAIRS);
            inJob = failure(() -> pool.allocate(64 * MIB, WEIGHTS));
        }
        assertThat(assertReproduced(dump(), inJob, Verdict.PAGES_PINNED).out()).contains("earlier operations");

        Path page = directory.resolve("page.html");
        assertThat(run("replay", dump(), "--no-find-limit", "--html", page).out())
                .contains("training on simulated device", "limit 128 MiB, as in the job", "reproduced 1 of 1 real")
                .containsPattern("12.50 MiB .* 50 blocks  cache <b>");
        assertThat(page).content().contains("Holders at the peak", "recorded time, from 20", "pages pinned",
                "cache &lt;b&gt;, &quot;100%&quot;</td><td>12.50 MiB").doesNotContain("cache <b>");
        assertThat(run("replay", dump(), "--no-find-limit", "--limit=64m").out()).contains("pages do not fit");
        assertThat(run("replay", dump(), "--no-find-limit", "--frugal").out()).contains("the replay's own layout");
    }

    /** Puts 40 blocks of 8 MiB through a cache that spills, and returns how many spills that took. */
    private static long fillCache(GpuPool pool) {
        Deque<Long> cache = new ArrayDeque<>();
        pool.addSpillHandler(bytes -> {
            boolean some = !cache.isEmpty();
            pool.free(some ? cache.remove() : 0);
            return some;
        });
        pool.allocate(50 * MIB, WEIGHTS);
        work(pool, 300);
        IntStream.range(0, 40).forEach(block -> cache.add(pool.allocate(8 * MIB, CACHE)));
        return pool.stats().spills();
    }

    @Test
    void spillsRescueManyRequestsBeforeOneFails() {
        GpuOutOfMemoryException inJob;
        long spills;
        try (GpuPool pool = job().build()) {
            spills = fillCache(pool);
            inJob = failure(() -> pool.allocate(100 * MIB, WEIGHTS));
        }
        Run run = assertReproduced(dump(), inJob, Verdict.LIMIT_REACHED);
        assertThat(run.number("recordedFailures", "rescued")).isEqualTo(spills).isGreaterThan(20);
        assertThat(run.number("recordedFailures", "reachedCaller")).isOne();
        assertThat(run.number("smallestLimit", "toServeFailuresBytes"))
                .isGreaterThan(run.number("smallestLimit", "toAvoidRealFailuresBytes"));
    }

    @Test
    void aRunWithOnlyRescuedFailuresIsHealthy() throws IOException {
        long spills;
        try (GpuPool pool = job().build()) {
            spills = fillCache(pool);
        }
        Path page = directory.resolve("page.html");
        Run run = run("replay", trace(), "--html", page);
        assertThat(run.code()).isEqualTo(Main.OK);
        assertThat(run.out()).contains("completed", "0 reached the caller, " + spills + " rescued by a spill");
        assertThat(page).content().contains("<section class=\"good\"", "<path class=\"rescued\"")
                .doesNotContain("<path class=\"refused\"");
    }

    @Test
    void thePageMarksARescueThatFindsRoomInTheReplayUnlessThePoolIsAnother() throws IOException {
        try (GpuPool pool = job().build()) {
            pool.addSpillHandler(bytes -> true);
            pool.injectOutOfMemory(1);
            pool.free(pool.allocate(MIB));
        }
        Path page = directory.resolve("page.html");
        assertThat(run("replay", trace(), "--html", page).out())
                .contains("1 rescued", "found room here", "To spill nothing, it may need more");
        assertThat(page).content().contains("<path class=\"rescued\"");
        run("replay", trace(), "--html", page, "--limit=256m");
        assertThat(page).content().doesNotContain("<path class=\"rescued\"");
    }

    @Test
    void anInjectedFailureAndABudgetsRefusalAreToldForWhatTheyAre() {
        try (GpuPool pool = job().build(); Budget budget = Budget.of(pool, "query 7", MIB);
                BufferScope scope = budget.scope()) {
            pool.injectOutOfMemory(1);
            failure(() -> pool.allocate(1000));
            failure(() -> scope.buffer(2 * MIB));
        }
        Run run = run("replay", trace());
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.out()).contains("not for want of room", "a test injected the failure of a request for 1000 B",
                "the budget \"query 7\", not the pool, refused 2 MiB").doesNotContain("Limit for no");
    }

    @Test
    void ofManyFailuresTheFirstFewAndTheLastAreShown() {
        List<Long> sizes = new ArrayList<>();
        try (GpuPool pool = job().build()) {
            IntStream.range(200, 220).forEach(size -> failure(() -> pool.allocate(size * MIB)));
        }
        Run run = run("replay", trace(), "--json");
        run.json().getAsJsonArray("failures")
                .forEach(each -> sizes.add(each.getAsJsonObject().get("requestedBytes").getAsLong() / MIB));
        assertThat(sizes).containsExactly(200L, 201L, 202L, 203L, 204L, 219L);
        assertThat(run.number("recordedFailures", "reproduced")).isEqualTo(20);
    }

    @Test
    void aTasksFailureShowsThePoolAsItWasBeforeTheWorkUnwound() {
        GpuOutOfMemoryException inJob;
        try (GpuPool pool = job().build(); Budget budget = Budget.of(pool, "query", 512 * MIB)) {
            inJob = failure(() -> budget.run(0, input -> List.of(), (scope, input) -> {
                scope.buffer(70 * MIB, GpuStream.DEFAULT, WEIGHTS);
                try {
                    return scope.buffer(60 * MIB, GpuStream.DEFAULT, CACHE);
                } finally {
                    work(pool, PAIRS);
                }
            }));
        }
        assertReproduced(dump(), inJob, Verdict.LIMIT_REACHED);
        assertReproduced(trace(), inJob, Verdict.LIMIT_REACHED);
    }

    /** The pages are listed after the attempt. By then they lie idle elsewhere, and cannot be under both blocks. */
    @Test
    void aBlockThatWasFreedDuringTheAttemptStandsInTheWayThoughItsPagesHaveMoved() throws IOException {
        try (GpuPool pool = job().build()) {
            pool.allocate(70 * MIB, WEIGHTS);
            pool.allocate(50 * MIB, CACHE);
            failure(() -> pool.allocate(20 * MIB));
        }
        String held = "#lazyfree held 0x40000000 " + 50 * MIB + "\n#lazyfree held 0x80000000 " + 50 * MIB + "\n";
        Files.writeString(dump(), Files.readString(dump()).replaceAll(".*,allocate,.*," + 50 * MIB + ",.*\n", "")
                .replace("#lazyfree failed", held + "#lazyfree failed"));

        assertThat(run("replay", dump()).out()).contains("reproduced 1 of 1 real failure", "live 120 MiB")
                .contains("(freed but still in use)").doesNotContain("do not fit");
    }

    /** A thread that pauses in its attempt finds many such blocks, which no pool could hold at once. */
    @ParameterizedTest
    @ValueSource(strings = {"strategy=eager", "memory=pinned-host"})
    void blocksThatCameAndWentDuringTheAttemptDoNotSpoilTheLayout(String option) throws IOException {
        GpuOutOfMemoryException inJob;
        try (GpuPool pool = job().option(option.split("=")[0], option.split("=")[1]).build()) {
            pool.allocate(70 * MIB, WEIGHTS);
            inJob = failure(() -> pool.allocate(60 * MIB));
        }
        String gone = IntStream.range(1, 100).mapToObj(block -> "#lazyfree held " + block * 8 * MIB + " 8388608\n")
                .collect(Collectors.joining());
        Files.writeString(dump(), Files.readString(dump()).replace("#lazyfree failed", gone + "#lazyfree failed"));

        Run run = assertReproduced(dump(), inJob, Verdict.LIMIT_REACHED);
        assertThat(run.out()).doesNotContain("do not fit");
        assertThat(run.number("smallestLimit", "toAvoidRealFailuresBytes")).isEqualTo(130 * MIB);
    }

    @ParameterizedTest
    @ValueSource(strings = {"pool", "eager", "driver-pool"})
    void aBlockThatAGraphHoldsStandsInTheWayAgain(String strategy) {
        try (GpuPool pool = job().option("strategy", strategy).build(); GpuStream stream = pool.register(0x100);
                CaptureScope graph = pool.beginCapture(stream)) {
            pool.free(pool.allocate(100 * MIB, stream), stream);
            graph.endCapture();
            failure(() -> pool.allocate(50 * MIB));
        }
        assertThat(run("replay", dump()).out()).contains("reproduced 1 of 1", "(freed but still in use) 100 MiB");
    }

    @Test
    void aDumpOnDemandSaysWhatItCannotTell() {
        Path file;
        try (GpuPool pool = job().build()) {
            failure(() -> pool.allocate(200 * MIB));
            file = pool.dump(directory.resolve("later.csv"));
        }
        assertThat(run("replay", file).out()).contains("1 given up", "A dump marks only the failure that caused it");
    }

    @Test
    void aTraceThatIsStillBeingWrittenHoldsItsFailureAndIsNotComplete() throws IOException {
        try (GpuPool pool = job().build()) {
            failure(() -> pool.allocate(200 * MIB));
            Run run = run("replay", Files.copy(trace(), directory.resolve("halted.csv")));
            assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
            assertThat(run.out()).contains("reproduced 1 of 1", "cut off", "no end mark").doesNotContain("complete");
        }
    }
}
