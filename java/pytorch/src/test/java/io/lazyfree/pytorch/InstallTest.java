package io.lazyfree.pytorch;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatNullPointerException;

import io.lazyfree.GpuPool;
import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.pytorch.internal.TorchAdapter;
import java.io.File;
import java.io.IOException;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Refusals, closing and exiting, each in a JVM that runs the steps of {@link #main}. */
class InstallTest {
    private static final String LOAD = "older/libtorch_cuda.so";
    private static final String UNCHANGED = "libtorch's own allocator";

    private static Reference<AutoCloseable> deployed = new WeakReference<>(null);

    public static void main(String[] steps) throws Exception {
        GpuPool pool = GpuPool.builder().simulated(1 << 30).build();
        long tensor = 0;
        for (String step : steps) {
            try {
                switch (step) {
                    case "install" -> TorchAdapter.install(AdapterPools.of("libtorch", pool));
                    case "allocate" -> tensor = StandIn.allocate(1 << 20);
                    case "free" -> StandIn.free(tensor);
                    case "freeAtExit" -> StandIn.freeAtExit(tensor);
                    case "emptyCache" -> StandIn.emptyCache();
                    case "close" -> pool.close();
                    case "badDirectory" -> System.setProperty("lazyfree.tmpdir", "/no/such/directory");
                    case "deploy" -> deploy();
                    case "closeDeployed" -> deployed.get().close();
                    case "collectBriefly" -> collectDeployed(Duration.ofMillis(300));
                    case "collect" -> collectDeployed(Duration.ofMinutes(1));
                    default -> StandIn.load(step);
                }
                System.out.println("ok");
            } catch (RuntimeException e) {
                System.out.println(e);
            }
        }
    }

    /** Installs a pool from a class loader that is then dropped. */
    private static void deploy() throws Exception {
        List<URL> path = new ArrayList<>();
        for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
            path.add(Path.of(entry).toUri().toURL());
        }
        ClassLoader loader = new URLClassLoader(path.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
        Method install = loader.loadClass(InstallTest.class.getName()).getDeclaredMethod("installNewPool");
        install.setAccessible(true);
        deployed = new WeakReference<>((AutoCloseable) install.invoke(null));
    }

    static GpuPool installNewPool() {
        GpuPool pool = GpuPool.builder().simulated(1 << 30).build();
        TorchAdapter.install(AdapterPools.of("libtorch", pool));
        return pool;
    }

    private static void collectDeployed(Duration timeout) throws InterruptedException {
        long start = System.nanoTime();
        while (!deployed.refersTo(null)) {
            if (System.nanoTime() - start > timeout.toNanos()) {
                throw new IllegalStateException("the pool is kept");
            }
            System.gc();
            Thread.sleep(20);
        }
    }

    private static List<String> run(String version, String... steps) throws IOException, InterruptedException {
        ProcessBuilder java = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xcheck:jni", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
                "-Dstand.ins=" + System.getProperty("stand.ins"),
                "-cp", System.getProperty("java.class.path"), InstallTest.class.getName());
        java.command().addAll(List.of(steps));
        java.environment().put("STAND_IN_VERSION", version);
        Process process = java.redirectError(ProcessBuilder.Redirect.INHERIT).start();
        List<String> lines = process.inputReader().lines().toList();
        assertThat(process.waitFor()).as("%s", lines).isZero();
        assertThat(lines).hasSameSizeAs(steps);
        return lines;
    }

    @Test
    void badArgumentsAreRefused() {
        try (GpuPool pool = GpuPool.builder().simulated(1 << 30).build()) {
            assertThatIllegalArgumentException().isThrownBy(LazyFreeTorch::install).withMessageContaining("a pool");
            assertThatNullPointerException().isThrownBy(() -> LazyFreeTorch.install(pool, null));
            assertThatIllegalArgumentException().isThrownBy(() -> LazyFreeTorch.install(pool, pool))
                    .withMessageContaining("two of the pools are on GPU 0");
            assertThatIllegalArgumentException().isThrownBy(() -> LazyFreeTorch.install(pool))
                    .withMessageContaining("simulated");
        }
    }

    @Test
    void aCallThatComesTooEarlyCanBeRepeated() throws Exception {
        List<String> said =
                run("2.11.0+cu130", "install", "libtorch_cpu.so", "install", LOAD, "install", "install", "allocate");
        assertThat(said.get(0)).contains("IllegalStateException", "libtorch is not loaded", "Engine.getEngine");
        assertThat(said.get(2)).contains("UnsupportedOperationException", "for the CPU only");
        assertThat(said.get(4)).isEqualTo("ok");
        assertThat(said.get(5)).contains("IllegalStateException", "already allocates from lazyfree");
        assertThat(said.get(6)).isEqualTo("ok");
    }

    @ParameterizedTest
    @ValueSource(strings = {"older", "newer"})
    void aCallThatComesTooLateChangesNothing(String generation) throws Exception {
        List<String> said = run("2.7.1", generation + "/libtorch_cuda.so", "allocate", "install", "allocate");
        assertThat(said.get(2)).contains("IllegalStateException", "too late");
        assertThat(said.get(3)).contains(UNCHANGED);
    }

    @ParameterizedTest
    @ValueSource(strings = {"2.6.0", "2.14.0", "nightly"})
    void anUnknownVersionChangesNothing(String version) throws Exception {
        List<String> said = run(version, LOAD, "install", "allocate");
        assertThat(said.get(1)).contains("UnsupportedOperationException", "2.7 to 2.13, and this is " + version);
        assertThat(said.get(2)).contains(UNCHANGED);
    }

    @Test
    void theOldAbiIsNamed() throws Exception {
        assertThat(run("2.5.1", "old-abi/libtorch_cpu.so", "incomplete/libtorch_cuda.so", "install").get(2))
                .contains("UnsupportedOperationException", "old C++ ABI", "2.7 to 2.13").doesNotContain("_ZN");
    }

    @Test
    void aMissingSymbolIsNamed() throws Exception {
        assertThat(run("2.7.1", "libtorch_cpu.so", "incomplete/libtorch_cuda.so", "install").get(2))
                .contains("UnsupportedOperationException", "libtorch_cuda.so", "it lacks _ZN3c10");
    }

    @Test
    void aDirectoryThatCannotHoldTheAdapterIsNamed() throws Exception {
        assertThat(run("2.7.1", LOAD, "badDirectory", "install").get(2))
                .contains("UnsupportedOperationException", "/no/such/directory", "-Dlazyfree.tmpdir");
    }

    @Test
    void aClosedPoolIsRefused() throws Exception {
        List<String> said = run("2.7.1", LOAD, "close", "install", "allocate");
        assertThat(said.get(2)).contains("IllegalStateException", "closed");
        assertThat(said.get(3)).contains(UNCHANGED);
    }

    @Test
    void thePoolMayCloseUnderLiveTensors() throws Exception {
        List<String> said = run("2.7.1", LOAD, "install", "allocate", "freeAtExit", "allocate", "close", "free",
                "emptyCache", "allocate");
        assertThat(said.subList(0, 8)).containsOnly("ok");
        assertThat(said.get(8)).contains("lazyfree", "closed");
    }

    @Test
    void aPoolOutlastsItsDeploymentUntilItIsClosed() throws Exception {
        assertThat(run("2.7.1", LOAD, "deploy", "collectBriefly", "allocate", "closeDeployed", "collect", "free"))
                .containsExactly("ok", "ok", "java.lang.IllegalStateException: the pool is kept",
                        "ok", "ok", "ok", "ok");
    }

    @Test
    void tensorsMayBeFreedAsTheProcessExits() throws Exception {
        assertThat(run("2.7.1", LOAD, "install", "allocate", "freeAtExit")).containsOnly("ok");
    }
}
