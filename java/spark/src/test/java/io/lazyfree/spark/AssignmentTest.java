package io.lazyfree.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.spark.Tasks.Report;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** An executor process with several GPUs, or none. The timeout only ends a hang. */
@Timeout(600)
class AssignmentTest {
    @TempDir
    Path folder;

    @Test
    void tasksThatShareAnExecutorGetThePoolsOfTheirOwnGpus() throws IOException {
        SparkConf conf = Sparks.withGpus(Sparks.cluster(1, 2), 4, folder)
                .set("spark.task.resource.gpu.amount", "2")
                .set("spark.lazyfree.jmx-name", "several")
                .setExecutorEnv("CUDA_VISIBLE_DEVICES", "7,6,5,4");
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            List<Report> reports = Tasks.SUCCEED.twice(spark, Files.createTempDirectory(folder, "meeting")).collect();
            assertThat(reports).flatExtracting(Report::addresses).containsExactlyInAnyOrder("4", "5", "6", "7");
            for (Report report : reports) {
                List<Integer> positions = report.addresses().stream().map(it -> 7 - Integer.parseInt(it)).toList();
                assertThat(report.ordinals()).isEqualTo(positions).startsWith(report.ordinal());
                assertThat(report.metric("liveBytes")).isEqualTo(Tasks.LEFT_OPEN_BYTES);
                assertThat(report.metrics()).containsEntry("gpu" + report.addresses().get(1) + ".allocations", 0L);
            }
        }
    }

    @Test
    void anExecutorWithoutAGpuStartsAndTellsTasksWhatToSet() {
        try (JavaSparkContext spark = new JavaSparkContext(Sparks.cluster(1, 1).remove("spark.lazyfree.simulated"))) {
            assertThatThrownBy(() -> Tasks.reportOnce(spark).collect())
                    .hasMessageContaining("set spark.executor.resource.gpu.amount");
        }
    }
}
