package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.tasks.Budget;
import java.io.File;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Java cannot capture on the simulated device, so a JVM of its own does that on the stand-in driver. */
@EnabledOnOs(OS.LINUX)
class CaptureReuseTest {
    @Test
    void fourGraphsOfManyLayersEachTakeTheScratchOfOne(@TempDir Path folder) throws IOException, InterruptedException {
        FakeDriverTest.buildDriverIn(folder);
        String driver = folder.resolve("libcuda.so").toString();
        ProcessBuilder builder = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "--enable-native-access=ALL-UNNAMED",
                "-cp", LoadingJvm.JAR + File.pathSeparator + LoadingJvm.PROBE_CLASSES, Job.class.getName(), driver);
        builder.environment().put("LD_LIBRARY_PATH", folder.toString());
        builder.environment().remove("LAZYFREE_LOG");
        Process job = builder.redirectErrorStream(true).start();
        assertThat(new String(job.getInputStream().readAllBytes()).lines()).containsExactly(
                "raw: 16 MiB, 0 broken", "registered: 16 MiB, 0 broken", "scope: 16 MiB, 0 broken",
                "a budget of 7 MiB counts 6 MiB");
        assertThat(job.waitFor()).isZero();
    }

    static final class Job {
        private static final long HANDLE = 0x1000;

        @SuppressWarnings("restricted")
        public static void main(String[] args) {
            System.load(args[0]);
            for (String way : new String[] {"raw", "registered", "scope"}) {
                try (GpuPool pool = GpuPool.onDevice(0);
                        GpuStream stream = way.equals("raw") ? GpuStream.of(HANDLE) : pool.register(HANDLE)) {
                    int broken = 0;
                    for (int graph = 0; graph < 4; graph++) {
                        CaptureScope scope = way.equals("scope") ? pool.beginCapture(stream) : null;
                        broken += captureLayers(pool, stream);
                        if (scope != null) {
                            scope.endCapture();
                        }
                    }
                    pool.trim();
                    System.out.println(way + ": " + pool.stats().reservedBytes() / MIB + " MiB, " + broken + " broken");
                }
            }
            captureInABudget();
        }

        private static void captureInABudget() {
            try (GpuPool pool = GpuPool.onDevice(0)) {
                Budget budget = Budget.of(pool, "graphs", 7 * MIB);
                beginCapture(HANDLE);
                try (BufferScope scope = budget.scope()) {
                    for (int layer = 0; layer < 16; layer++) {
                        scope.buffer((6 - layer % 3) * MIB, GpuStream.of(HANDLE)).close();
                    }
                }
                endCapture();
                System.out.println("a budget of 7 MiB counts " + budget.usedBytes() / MIB + " MiB");
            }
        }

        private static int captureLayers(GpuPool pool, GpuStream stream) {
            beginCapture(HANDLE);
            for (int layer = 0; layer < 16; layer++) {
                pool.buffer(4 * MIB, stream).close();
                pool.free(pool.allocate(4 * MIB, stream), stream);
            }
            return endCapture();
        }

        private static native void beginCapture(long stream);

        private static native int endCapture();
    }
}
