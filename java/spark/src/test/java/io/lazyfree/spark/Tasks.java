package io.lazyfree.spark;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuStream;
import java.io.IOException;
import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.function.BooleanSupplier;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;

/** What the tests run on executors, which have no JUnit. */
enum Tasks {
    LOOK {
        @Override
        void run(String meeting) throws Exception {
            meet(meeting);
        }
    },
    SUCCEED {
        @Override
        void run(String meeting) throws Exception {
            leaveBuffersOpen();
            meet(meeting);
        }
    },
    FAIL {
        @Override
        void run(String meeting) throws Exception {
            SUCCEED.run(meeting);
            throw new IOException("failing on purpose");
        }
    },
    HANG {
        @Override
        void run(String meeting) throws Exception {
            SUCCEED.run(meeting);
            new CountDownLatch(1).await();
        }
    };

    static final long LEFT_OPEN_BLOCKS = 2;
    static final long LEFT_OPEN_BYTES = (3 << 20) + 1000;

    /** What a task saw when it had done its work. */
    record Report(long process, String executor, List<String> addresses, int ordinal, List<Integer> ordinals,
            long limit, Map<String, Long> metrics) implements Serializable {
        /** A metric of the task's first GPU. */
        long metric(String name) {
            return metrics.get("gpu" + addresses.get(0) + "." + name);
        }
    }

    abstract void run(String meeting) throws Exception;

    /** Two tasks that wait for each other in an empty folder, and so take two slots. */
    JavaRDD<Report> twice(JavaSparkContext spark, Path folder) {
        String meeting = folder.toString();
        return spark.parallelize(List.of(0, 1), 2).map(partition -> {
            run(meeting);
            return report();
        });
    }

    static JavaRDD<Report> reportOnce(JavaSparkContext spark) {
        return spark.parallelize(List.of(0), 1).map(partition -> report());
    }

    /** Only native code makes one, and the simulated device has no reason to. */
    static GpuDriverException driverError(boolean fatal) throws ReflectiveOperationException {
        var create = GpuDriverException.class.getDeclaredConstructor(
                String.class, int.class, String.class, boolean.class);
        create.setAccessible(true);
        return create.newInstance("made up by a test", fatal ? 700 : 1, "CUDA_ERROR", fatal);
    }

    static void failWithDriverError(JavaSparkContext spark, boolean fatal) {
        spark.parallelize(List.of(0), 1).foreach(partition -> {
            throw new IOException(driverError(fatal));
        });
    }

    private static void leaveBuffersOpen() {
        TaskScope scope = TaskScope.current();
        scope.buffer(4096).close();
        scope.buffer(3 << 20);
        DeviceBuffer onStream = scope.buffer(1000, GpuStream.of(0x70));
        onStream.copyFrom(new byte[1000]);
    }

    private static void meet(String meeting) throws IOException, InterruptedException {
        Files.createFile(Path.of(meeting, "task" + TaskContext.get().taskAttemptId()));
        awaitBoth(Path.of(meeting));
    }

    static void awaitBoth(Path meeting) throws InterruptedException {
        awaitUntil(() -> meeting.toFile().list().length == 2);
    }

    /** Polls with no bound of its own, since each test has a timeout. */
    static void awaitUntil(BooleanSupplier condition) throws InterruptedException {
        while (!condition.getAsBoolean()) {
            Thread.sleep(5);
        }
    }

    private static Report report() {
        TaskContext task = TaskContext.get();
        TaskScope scope = TaskScope.current();
        Map<String, Long> metrics = new HashMap<>();
        task.getMetricsSources("plugin.io.lazyfree.spark.LazyFreePlugin").head().metricRegistry().getGauges()
                .forEach((name, gauge) -> metrics.put(name, (Long) gauge.getValue()));
        return new Report(ProcessHandle.current().pid(), SparkEnv.get().executorId(),
                Gpu.addressesIn(task.resourcesJMap()), scope.deviceOrdinal(),
                TaskScope.perGpu().stream().map(TaskScope::deviceOrdinal).toList(), scope.pool().limit(), metrics);
    }
}
