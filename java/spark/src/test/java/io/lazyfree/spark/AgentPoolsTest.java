package io.lazyfree.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.internal.adapters.SharedPools;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class AgentPoolsTest {
    @AfterEach
    void stopTheAgent() {
        SharedPools.setCurrent(null);
    }

    @Test
    void tasksUseTheAgentsPoolWhichTakesSparksOptionsAndOutlastsSpark() {
        SharedPools agent = new SharedPools(ordinal -> GpuPool.builder().simulated(1L << 30).name("agent"));
        SharedPools.setCurrent(agent);
        SparkConf conf = Sparks.simulated("local[1]").remove("spark.lazyfree.simulated")
                .set("spark.lazyfree.limit", "64m");
        try (JavaSparkContext spark = new JavaSparkContext(conf)) {
            assertThat(spark.parallelize(List.of(0), 1).map(row -> TaskScope.current().pool().name()).collect())
                    .containsExactly("agent");
        }
        try (GpuPool pool = agent.ifOpen(0).orElseThrow()) {
            assertThat(pool.limit()).isEqualTo(64 << 20);
        }
    }
}
