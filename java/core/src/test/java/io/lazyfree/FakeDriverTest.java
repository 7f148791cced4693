package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import javax.management.JMException;
import javax.management.ObjectName;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** The CUDA binding against the stand-in driver, for what neither the simulated device nor one GPU can show. */
@EnabledOnOs({OS.LINUX, OS.WINDOWS})
class FakeDriverTest {
    /** For Windows, an nvcuda.dll that was built beforehand. */
    private static final String PREBUILT = System.getProperty("fake.driver", "");

    @TempDir
    static Path folder;

    @BeforeAll
    static void buildDriver() throws IOException, InterruptedException {
        if (OS.WINDOWS.isCurrentOs()) {
            assumeFalse(PREBUILT.isEmpty(), "on Windows it needs -Dfake.driver");
            return;
        }
        buildDriverIn(folder);
    }

    static void buildDriverIn(Path output) throws IOException, InterruptedException {
        Path script = Path.of(System.getProperty("project.root"), "tests/driver/build.sh");
        assertThat(new ProcessBuilder(script.toString(), output.toString()).inheritIO().start().waitFor()).isZero();
    }

    private static List<String> run(String scenario, String logLevel) {
        ProcessBuilder builder = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "--enable-native-access=ALL-UNNAMED", "-Dfake.driver=" + PREBUILT,
                "-cp", LoadingJvm.JAR + File.pathSeparator + LoadingJvm.PROBE_CLASSES, Job.class.getName(), scenario);
        builder.environment().put("LD_LIBRARY_PATH", folder.toString());
        builder.environment().put("STAND_IN_GPUS", "plain");
        builder.environment().compute("LAZYFREE_LOG", (name, old) -> logLevel);
        try {
            Process process = builder.redirectErrorStream(true).start();
            String output = new String(process.getInputStream().readAllBytes());
            assertThat(process.waitFor()).as(output).isZero();
            return output.lines().toList();
        } catch (IOException | InterruptedException e) {
            throw new AssertionError(e);
        }
    }

    @Test
    void aPoolOnDeviceOneNeverTouchesDeviceZero() {
        assertThat(run("second", null)).containsExactly("[Stand-in 0 (4 GiB), Stand-in 1 (8 GiB)]",
                "driver: context on device 1", "driver: allocate on device 1", "driver: allocate on device 1",
                // The next two are the wait for the device.
                "driver: allocate on device 1", "driver: free on device 1",
                "driver: free on device 1", "driver: free on device 1");
    }

    @Test
    void poolsOnTwoGpusTakeTurnsOnOneThread() {
        assertThat(run("both", null)).filteredOn(line -> line.contains("allocate")).map(line -> line.substring(27))
                .containsExactly("0", "1", "0", "1");
    }

    @Test
    void aGpuHasItsOrdinalAndUuid() {
        assertThat(run("identity", null)).containsExactly("0 00102030-4050-6070-8090-a0b0c0d0e0f0",
                "driver: context on device 1", "1 01112131-4151-6171-8191-a1b1c1d1e1f1");
    }

    @Test
    void aCodeNewerThanTheBindingsArrivesAsItsNumber() {
        assertThat(run("newer", null)).contains("9876 cuMemAlloc_v2 failed: unknown CUDA error (9876)");
    }

    @Test
    void jmxStillAnswersAfterAFault() {
        assertThat(run("fault", null)).contains("[LiveBytes = 1048576, DeviceFreeBytes = -1, Failures = 0]");
    }

    @Test
    void aGpuThatIsNotThereIsNamed() {
        assertThat(run("third", null)).singleElement().asString().contains("there is no GPU 2: the driver offers 2");
    }

    @Test
    void theLogGoesToStderrOnRequest() {
        assertThat(run("exit", "debug")).anyMatch(line -> line.contains("mapped 2 MiB of new"));
    }

    @Test
    void exitingWithALivePoolCallsNoDriverFromADestructor() {
        boolean checksRelease = Boolean.getBoolean("core.portable") && System.getProperty("core.emulator") == null;
        IntStream.range(0, checksRelease ? 100 : 10).parallel().forEach(round -> assertThat(run("exit", null))
                .containsExactly("driver: context on device 0", "driver: allocate on device 0"));
    }

    static final class Job {
        public static void main(String[] args) {
            // Windows hands out a library that is loaded already to whoever asks for its name.
            String prebuilt = System.getProperty("fake.driver");
            if (!prebuilt.isEmpty()) {
                System.load(new File(prebuilt).getAbsolutePath());
            }
            try {
                run(args[0]);
            } catch (GpuDriverException e) {
                System.out.println(e.code() + " " + e.getMessage());
            }
        }

        private static void scrapeAfterAFault() {
            GpuPool pool = GpuPool.builder().jmxName("faulted").build();
            pool.allocate(MIB);
            try {
                pool.allocate(2048 * MIB);
            } catch (GpuDriverException fatal) {
                try {
                    System.out.println(ManagementFactory.getPlatformMBeanServer().getAttributes(
                            new ObjectName("io.lazyfree:type=GpuPool,name=faulted"),
                            new String[] {"LiveBytes", "DeviceFreeBytes", "Failures"}));
                } catch (JMException e) {
                    throw new AssertionError(e);
                }
            }
        }

        private static void run(String scenario) {
            switch (scenario) {
                case "second" -> {
                    System.out.println(Gpus.list());
                    try (GpuPool pool = GpuPool.onDevice(1)) {
                        long address = pool.allocate(MIB);
                        CompletableFuture.runAsync(() -> pool.free(pool.allocate(8 * MIB))).join();
                        pool.free(address);
                    }
                }
                case "both" -> {
                    List<GpuPool> pools = List.of(GpuPool.onDevice(0), GpuPool.onDevice(1));
                    IntStream.range(0, 4).forEach(turn -> pools.get(turn % 2).allocate(8 * MIB));
                }
                case "identity" -> {
                    GpuInfo listed = Gpus.list().get(0);
                    System.out.println(listed.ordinal() + " " + listed.uuid());
                    GpuInfo used = GpuPool.onDevice(1).device();
                    System.out.println(used.ordinal() + " " + used.uuid());
                }
                case "newer" -> GpuPool.onDevice(0).allocate(1024 * MIB);
                case "fault" -> scrapeAfterAFault();
                case "third" -> GpuPool.onDevice(2);
                default -> GpuPool.onDevice(0).allocate(MIB);
            }
        }
    }
}
