package io.lazyfree.agent;

import static io.lazyfree.agent.Library.FIRST;
import static io.lazyfree.agent.Library.ask;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.catchThrowable;

import ai.djl.pytorch.jni.LibUtils;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.OrtSession.SessionOptions.ExecutionMode;
import io.lazyfree.GpuPool;
import io.lazyfree.Gpus;
import io.lazyfree.pytorch.LazyFreeTorch;
import io.lazyfree.systemds.internal.AgentOptions;
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Starting the agent, and the adapters that it installs. */
class AgentTest {
    private static final String LIBTORCH =
            "-Dlibtorch=" + System.getProperty("libtorch.stand.ins") + "/newer/libtorch_cuda.so";

    @Test
    void withoutTheAgentThereIsNoPool() {
        assertThatIllegalStateException().isThrownBy(() -> LazyFreeAgent.pool(0)).withMessageContaining("-javaagent");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "limt=8g | unknown option \"limt\"; the options are device, simulated", "limit=lots | \"lots\"",
        "limit | needs a value", "exclude=a++b | not a library's name", "repairs=maybe | option repairs",
        "limit=8m,initialSize=64m | initial", "trace=/no/such/folder/job.csv | /no/such/folder"})
    void aBadOptionStopsTheJvmWithItsCause(String options, String cause) {
        assertThat(new Jvm().options(options).run(Job.class, "allocate", 2)).singleElement().asString().contains(cause);
    }

    @Test
    void withNoDriverTheProgramRunsAsBefore() {
        assertThat(new Jvm().variable("LD_LIBRARY_PATH", "").run(Job.class, "onnxWithoutGpu")).isEmpty();
    }

    @Test
    void onAPlatformWithoutInterceptionTheProgramRunsAsBefore() {
        assertThat(new Jvm().flags("-Dos.arch=riscv64").run(Job.class, "allocateFromTheDriver")).singleElement()
                .asString().contains("WARNING", "keep their own GPU memory", "riscv64");
    }

    @Test
    void itWarnsIfTheDriverWasLoadedFirst() {
        String driver = System.getProperty("stand.ins") + "/libcuda.so.1";
        assertThat(new Jvm().variable("LD_PRELOAD", driver).run(Job.class, "allocate"))
                .satisfiesExactly(first -> assertThat(first).contains("WARNING", "too late"),
                        second -> assertThat(second).isEqualTo("serving first"));
    }

    @Test
    void aSecondAgentChangesNothing() {
        assertThat(new Jvm().flags(Jvm.AGENT).options("limit=2m").run(Job.class, "allocate"))
                .anyMatch(line -> line.contains("given twice"));
    }

    @Test
    void noLibraryGetsTheMemoryOfASimulatedPool() {
        assertThat(new Jvm().options("simulated=1g").run(Job.class, "allocateFromTheDriver")).isEmpty();
    }

    @Test
    void systemDsSharesThePoolUnlessItsModeIsCache() {
        assertThat(new Jvm().options("limit=64m,repairs=false").run(Job.class, "systemDs")).isEmpty();
    }

    @Test
    void onnxRuntimeGetsItsAdapterInAnyClassLoaderOnceItAsksForAGpu() {
        assertThat(new Jvm().run(Job.class, "onnx")).containsExactly("serving ONNX Runtime");
    }

    @Test
    void aSessionInParallelModeKeepsItsArena() {
        assertThat(new Jvm().run(Job.class, "onnxInParallelMode")).containsExactly("serving ONNX Runtime");
    }

    @Test
    void anExcludedLibraryGetsNoAdapter() {
        assertThat(new Jvm().flags(LIBTORCH).options("exclude=onnx,exclude=torch").run(Job.class, "excluded"))
                .isEmpty();
    }

    @Test
    void libtorchGetsItsAdapterAndOnlyTheGpusThatItUsesAPool() {
        assertThat(new Jvm().flags(LIBTORCH).variable("STAND_IN_GPUS", "paged").run(Job.class, "torch"))
                .containsExactly("serving PyTorch");
    }

    @Test
    void aProgramThatInstallsItsOwnPoolInLibtorchKeepsIt() {
        assertThat(new Jvm().flags(LIBTORCH).run(Job.class, "torchWithItsOwnPool")).containsExactly("serving PyTorch");
    }

    @Test
    void anUnknownLibtorchIsNamed() {
        assertThat(new Jvm().flags(LIBTORCH).variable("STAND_IN_VERSION", "2.5.1").run(Job.class, "loadTorch"))
                .singleElement().asString().contains("WARNING: PyTorch keeps its own allocator", "2.5.1");
    }

    /** Returns whether a session was given the environment's allocators. */
    public record Session(boolean asksForGpu, ExecutionMode mode) implements Callable<Boolean> {
        public Session(boolean asksForGpu) {
            this(asksForGpu, ExecutionMode.SEQUENTIAL);
        }

        @Override
        public Boolean call() throws OrtException {
            OrtEnvironment environment = OrtEnvironment.getEnvironment();
            try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
                if (asksForGpu) {
                    // This build is for the CPU.
                    assertThat(catchThrowable(() -> options.addCUDA(0))).isInstanceOf(OrtException.class);
                }
                options.setExecutionMode(mode);
                String model = System.getProperty("project.root") + "/tests/models/negation.onnx";
                try (OrtSession session = environment.createSession(model, options);
                        OnnxTensor x = OnnxTensor.createTensor(environment, new float[] {1, -2});
                        OrtSession.RunOptions shrinking = shrinking(options);
                        OrtSession.Result result = session.run(Map.of("x", x), shrinking)) {
                    assertThat(result.get(0).getValue()).isEqualTo(new float[] {-1, 2});
                }
                return options.getConfigEntries().containsKey("session.use_env_allocators");
            }
        }

        /** A session on the pool has no arena on its GPU, and neither has one of this build. */
        private static OrtSession.RunOptions shrinking(OrtSession.SessionOptions session) throws OrtException {
            OrtSession.RunOptions options = new OrtSession.RunOptions();
            options.addRunConfigEntry("memory.enable_memory_arena_shrinkage",
                    session.getConfigEntries().isEmpty() ? "cpu:0" : "gpu:0;cpu:0");
            return options;
        }
    }

    static final class Job {
        private static final long MIB = 1 << 20;

        static void allocate() {
            Library.useGpu(0);
            assertThat(ask("is_the_drivers_own", FIRST.allocate(8 * MIB))).isZero();
        }

        static void allocateFromTheDriver() {
            Library.useGpu(0);
            assertThat(ask("is_the_drivers_own", FIRST.allocate(MIB))).isOne();
        }

        static void systemDs() {
            assertThat(AgentOptions.current().repairs()).isFalse();
            assertThat(AgentOptions.current().openPool(0)).isSameAs(LazyFreeAgent.pool(0));
            assertThat(AgentOptions.parse("mode=cache").openPool(0)).isNotSameAs(LazyFreeAgent.pool(0));
            assertThat(LazyFreeAgent.pool(0).limit()).isEqualTo(64 * MIB);
        }

        static void onnxWithoutGpu() throws OrtException {
            assertThat(new Session(true).call()).isEqualTo(Gpus.whyUnavailable().isEmpty());
        }

        static void onnxInParallelMode() throws OrtException {
            assertThat(new Session(true, ExecutionMode.PARALLEL).call()).isFalse();
            assertThat(new Session(true).call()).isTrue();
        }

        private static Object inAClassLoaderOfItsOwn() throws Exception {
            List<URL> path = new ArrayList<>();
            for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
                path.add(Path.of(entry).toUri().toURL());
            }
            try (URLClassLoader loader =
                    new URLClassLoader(path.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())) {
                Class<?> session = loader.loadClass(Session.class.getName());
                return ((Callable<?>) session.getConstructor(boolean.class).newInstance(true)).call();
            }
        }

        static void onnx() throws Exception {
            assertThat(new Session(false).call()).isFalse();
            assertThat(ask("has_been_started")).isZero();
            assertThat(inAClassLoaderOfItsOwn()).isEqualTo(true);
            assertThat(new Session(true).call()).isTrue();
            assertThat(ask("has_a_context", 0)).isZero();
        }

        static void excluded() throws OrtException {
            loadTorch();
            assertThat(new Session(true).call()).isFalse();
        }

        static void loadTorch() {
            LibUtils.loadLibrary();
        }

        /** Calls a native method of the PyTorch add-on's tests, which needs its environment only to throw. */
        private static long torch(String method, long first, long second) {
            String name = "Java_io_lazyfree_pytorch_StandIn_" + method;
            return FIRST.callAt(Library.symbol(System.getProperty("libtorch"), name), 0, 0, first, second);
        }

        static void torch() {
            loadTorch();
            torch("select", 2, 0);
            long tensor = torch("address", torch("allocate", MIB, 0), 0);
            assertThat(LazyFreeAgent.pool(2).sizeOf(tensor)).isEqualTo(MIB);
            assertThat(ask("has_a_context", 0)).isZero();
        }

        static void torchWithItsOwnPool() {
            loadTorch();
            try (GpuPool own = GpuPool.onDevice(0)) {
                LazyFreeTorch.install(own);
                assertThat(own.sizeOf(torch("address", torch("allocate", MIB, 0), 0))).isEqualTo(MIB);
            }
        }
    }
}
