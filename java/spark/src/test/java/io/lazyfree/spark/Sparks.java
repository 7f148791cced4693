package io.lazyfree.spark;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.spark.SparkConf;

/** Configurations for a Spark that stays on the loopback interface. */
final class Sparks {
    private Sparks() {}

    static SparkConf simulated(String master) {
        return new SparkConf(false).setMaster(master).setAppName("lazyfree-test")
                .set("spark.driver.host", "127.0.0.1")
                .set("spark.driver.bindAddress", "127.0.0.1")
                .set("spark.ui.enabled", "false")
                .set("spark.plugins", "io.lazyfree.spark.LazyFreePlugin")
                .set("spark.lazyfree.simulated", "1g");
    }

    /** Executors are processes of their own, and get lazyfree as {@code --jars} would send it. */
    static SparkConf cluster(int executors, int cores) {
        return simulated("local-cluster[" + executors + "," + cores + ",1024]")
                .set("spark.jars", System.getProperty("shipped.jars"))
                .set("spark.executor.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
                .set("spark.task.maxFailures", "1");
    }

    /** Has each worker discover GPUs of its own: the first those from 4 on, the second those from 6 on. */
    static SparkConf withGpus(SparkConf conf, int perExecutor, Path folder) throws IOException {
        Path script = Files.writeString(folder.resolve("discover.sh"), """
                #!/bin/sh
                if mkdir "$0.taken" 2>/dev/null; then first=4; else first=6; fi
                addresses=$(seq -s, -f '"%%g"' $first $((first + %d)))
                printf '{"name": "gpu", "addresses": [%%s]}' "$addresses"
                """.formatted(perExecutor - 1));
        Files.setPosixFilePermissions(script, PosixFilePermissions.fromString("rwx------"));
        return conf.set("spark.worker.resource.gpu.discoveryScript", script.toString())
                .set("spark.worker.resource.gpu.amount", Integer.toString(perExecutor))
                .set("spark.executor.resource.gpu.amount", Integer.toString(perExecutor));
    }
}
