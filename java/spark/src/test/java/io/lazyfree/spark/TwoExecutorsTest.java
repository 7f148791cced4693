package io.lazyfree.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import io.lazyfree.spark.Tasks.Report;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.Future;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Two executor processes with one slot and one GPU each. The timeout only ends a hang. */
@Timeout(600)
class TwoExecutorsTest {
    @TempDir
    static Path folder;

    private static JavaSparkContext spark;

    @BeforeAll
    static void start() throws IOException {
        SparkConf conf = Sparks.withGpus(Sparks.cluster(2, 1), 1, folder)
                .set("spark.task.resource.gpu.amount", "1")
                .set("spark.lazyfree.limit", "64 MiB")
                .set("spark.lazyfree.trace", folder.resolve("trace.csv").toString());
        spark = new JavaSparkContext(conf);
    }

    @AfterAll
    static void stop() {
        spark.close();
    }

    @Test
    void eachExecutorHasAConfiguredPoolOnItsOwnGpu() throws IOException {
        List<Report> reports = run(Tasks.LOOK);
        assertThat(reports).extracting(Report::addresses, Report::ordinal, Report::limit)
                .containsExactlyInAnyOrder(tuple(List.of("4"), 4, 64L << 20), tuple(List.of("6"), 6, 64L << 20));
        assertThat(reports).extracting(Report::process)
                .doesNotHaveDuplicates().doesNotContain(ProcessHandle.current().pid());
    }

    @Test
    void eachExecutorRecordsItsOwnTrace() throws IOException {
        assertThat(run(Tasks.LOOK)).hasSize(2).allSatisfy(report -> {
            String name = "trace-%s-%s-gpu%d.csv".formatted(
                    spark.sc().applicationId(), report.executor(), report.ordinal());
            assertThat(folder.resolve(name)).content().startsWith("Thread,Time,Action");
        });
    }

    @Test
    void metricsShowWhatARunningTaskHolds() throws IOException {
        assertThat(run(Tasks.SUCCEED)).hasSize(2).allSatisfy(report -> {
            assertThat(report.metric("liveBytes")).isEqualTo(Tasks.LEFT_OPEN_BYTES);
            assertThat(report.metric("reservedBytes")).isBetween(Tasks.LEFT_OPEN_BYTES, report.limit());
            assertThat(report.metric("allocations") - report.metric("frees")).isEqualTo(Tasks.LEFT_OPEN_BLOCKS);
        });
    }

    @Test
    void memoryIsReclaimedAfterSuccess() throws IOException {
        List<Report> before = run(Tasks.LOOK);
        run(Tasks.SUCCEED);
        assertReclaimedSince(before);
    }

    @Test
    void memoryIsReclaimedAfterFailure() throws IOException {
        List<Report> before = run(Tasks.LOOK);
        assertThatThrownBy(() -> run(Tasks.FAIL)).hasMessageContaining("failing on purpose");
        assertReclaimedSince(before);
    }

    @Test
    void memoryIsReclaimedAfterAKill() throws IOException, InterruptedException {
        List<Report> before = run(Tasks.LOOK);
        Path meeting = Files.createTempDirectory(folder, "meeting");
        spark.setJobGroup("hanging", "never ends by itself", true);
        Future<List<Report>> job = Tasks.HANG.twice(spark, meeting).collectAsync();
        spark.clearJobGroup();
        Tasks.awaitBoth(meeting);
        spark.cancelJobGroup("hanging");
        assertThatThrownBy(job::get).rootCause().hasMessageContaining("cancelled");
        assertReclaimedSince(before);
    }

    @Test
    void onlyAFatalErrorEndsAnExecutorAndSparkReplacesIt() throws IOException {
        List<Long> before = run(Tasks.LOOK).stream().map(Report::process).toList();
        assertThatThrownBy(() -> Tasks.failWithDriverError(spark, false)).hasMessageContaining("made up");
        assertThat(run(Tasks.LOOK)).extracting(Report::process).isEqualTo(before);
        assertThatThrownBy(() -> Tasks.failWithDriverError(spark, true)).hasMessageContaining("ExecutorLostFailure");
        assertThat(run(Tasks.LOOK)).extracting(Report::process).filteredOn(before::contains).hasSize(1);
    }

    /** The look needs both slots, so it comes after the tasks that had them. */
    private static void assertReclaimedSince(List<Report> before) throws IOException {
        assertThat(run(Tasks.LOOK)).zipSatisfy(before, (now, then) -> {
            assertThat(now.process()).isEqualTo(then.process());
            assertThat(now.metric("liveBytes")).isZero();
            assertThat(now.metric("reclaimedBytes") - then.metric("reclaimedBytes")).isEqualTo(Tasks.LEFT_OPEN_BYTES);
            assertThat(now.metric("reclaimedBlocks") - then.metric("reclaimedBlocks"))
                    .isEqualTo(Tasks.LEFT_OPEN_BLOCKS);
            assertThat(now.metric("frees")).isEqualTo(now.metric("allocations"));
            assertThat(now.metric("doubleFrees") + now.metric("invalidFrees")).isZero();
        });
    }

    private static List<Report> run(Tasks task) throws IOException {
        return task.twice(spark, Files.createTempDirectory(folder, "meeting")).collect().stream()
                .sorted(Comparator.comparing(Report::executor)).toList();
    }
}
