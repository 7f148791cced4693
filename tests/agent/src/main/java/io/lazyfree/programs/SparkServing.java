package io.lazyfree.programs;

import ai.onnxruntime.OrtException;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.jspecify.annotations.Nullable;

/** The tasks of two executor processes run ONNX Runtime: {@code MODEL}. Spark's settings are system properties. */
public final class SparkServing {
    private static final int REQUESTS = 240;
    private static final int TASKS = 16;

    private static @Nullable OnnxServing ofExecutor;

    private SparkServing() {}

    /** Prints the checksum of the answers, and the time that they took, which includes starting the sessions. */
    public static void main(String[] arguments) throws InterruptedException, ExecutionException {
        String model = arguments[0];
        SparkConf settings = new SparkConf().setMaster("local-cluster[2,2,2048]").setAppName("serving")
                .set("spark.driver.host", "127.0.0.1").set("spark.driver.bindAddress", "127.0.0.1")
                .set("spark.ui.enabled", "false").set("spark.task.maxFailures", "1")
                .set("spark.scheduler.minRegisteredResourcesRatio", "1");
        List<Integer> requests = IntStream.range(0, REQUESTS).boxed().toList();
        try (JavaSparkContext spark = new JavaSparkContext(settings)) {
            Timed.run(1, 1, job -> spark.parallelize(requests, TASKS)
                    .map(request -> server(model).serve(request)).collect().hashCode());
        }
    }

    private static synchronized OnnxServing server(String model) throws OrtException {
        if (ofExecutor == null) {
            ofExecutor = new OnnxServing(model);
        }
        return ofExecutor;
    }
}
