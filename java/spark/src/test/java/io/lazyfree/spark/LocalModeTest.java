package io.lazyfree.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuDriverException;
import io.lazyfree.Gpus;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.util.TaskCompletionListener;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class LocalModeTest {
    private static final AtomicReference<TaskScope> ESCAPED = new AtomicReference<>();

    private final SparkConf conf = Sparks.simulated("local[2]");

    @Test
    void aScopeEndsWithItsTaskAndThePoolWithSpark() {
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            spark.parallelize(List.of(0), 1).foreach(row -> {
                ESCAPED.set(TaskScope.current());
                TaskScope.current().buffer(1000);
                TaskScope.current().pool().allocate(256);
            });
            assertThat(ESCAPED.get().deviceOrdinal()).isZero();
            assertThat(ESCAPED.get().pool().stats().liveBytes()).isEqualTo(256);
            assertThatIllegalStateException().isThrownBy(() -> ESCAPED.get().buffer(1))
                    .withMessageContaining("has ended");
        }
        assertThat(ESCAPED.get().pool().isClosed()).isTrue();
    }

    @Test
    void aTasksOwnListenersComeBeforeTheReclaim() {
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            var seen = spark.sc().longAccumulator();
            spark.parallelize(List.of(0), 1).foreach(row -> {
                AtomicReference<DeviceBuffer> buffer = new AtomicReference<>();
                TaskCompletionListener listener = task -> {
                    byte[] bytes = new byte[1];
                    buffer.get().copyTo(bytes);
                    seen.add(bytes[0]);
                };
                TaskContext.get().addTaskCompletionListener(listener);
                buffer.set(TaskScope.current().buffer(1));
                buffer.get().copyFrom(new byte[] {42});
            });
            assertThat(seen.value()).isEqualTo(42);
        }
    }

    @Test
    void aChosenDeviceIsUsedAndNamesTheTrace(@TempDir Path folder) {
        conf.set("spark.lazyfree.device", "3").set("spark.lazyfree.Trace", folder.resolve("run").toString());
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            Tasks.Report report = Tasks.reportOnce(spark).first();
            assertThat(report.ordinal()).isEqualTo(3);
            assertThat(report.metrics()).containsEntry("gpu3.liveBytes", 0L);
        }
        assertThat(folder).isDirectoryContaining("regex:.*/run-local-\\d+-driver-gpu3");
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "/missing/"})
    void aFailureIsCountedAndDumpedUnderTheExecutorsName(String below, @TempDir Path parent) {
        Path folder = Path.of(parent + below);
        conf.set("spark.lazyfree.flight-recorder", parent + below);
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            assertThatThrownBy(() -> spark.parallelize(List.of(0), 1).foreach(row -> {
                ESCAPED.set(TaskScope.current());
                TaskScope.current().buffer(1L << 40);
            })).hasMessageContaining("; dumped to " + folder);
            assertThat(ESCAPED.get().pool().name()).isEqualTo("spark-gpu0");
            assertThat(Tasks.reportOnce(spark).first().metrics()).containsEntry("gpu0.failures", 1L);
        }
        assertThat(folder).isDirectoryContaining("regex:.*/lazyfree-local-\\d+-driver-gpu0.csv");
    }

    @Test
    void aMisspeltPropertyStopsTheDriver() {
        SparkConf misspelt = Sparks.cluster(1, 1).set("spark.lazyfree.limt", "1g");
        assertThatIllegalArgumentException().isThrownBy(() -> new JavaSparkContext(misspelt))
                .withMessageContainingAll("spark.lazyfree.limt", "limit");
    }

    @Test
    void withoutAGpuThereIsNoFallback() {
        assumeTrue(Gpus.whyUnavailable().isPresent(), "this machine has a GPU");
        // Spark leaves the heartbeat of an executor that failed to start, and that would end this JVM in time.
        conf.set("spark.executor.heartbeat.maxFailures", Integer.toString(Integer.MAX_VALUE));
        assertThatThrownBy(() -> new JavaSparkContext(conf.remove("spark.lazyfree.simulated")))
                .isInstanceOf(GpuDriverException.class);
    }

    @Test
    void withoutThePluginATaskIsToldWhatToSet() {
        try (JavaSparkContext spark = new JavaSparkContext(conf.remove("spark.plugins"))) {
            assertThatThrownBy(() -> Tasks.reportOnce(spark).collect()).hasMessageContaining("to spark.plugins");
        }
    }

    @Test
    void thereIsNoScopeOutsideATask() {
        assertThatIllegalStateException().isThrownBy(TaskScope::current).withMessageContaining("not running a Spark");
    }
}
