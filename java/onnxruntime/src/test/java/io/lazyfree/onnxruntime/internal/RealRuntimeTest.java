package io.lazyfree.onnxruntime.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.lazyfree.GpuPool;
import io.lazyfree.onnxruntime.LazyFreeOnnx;
import java.lang.reflect.Field;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** ONNX Runtime's build for the CPU, which takes allocators for a GPU though no session of it uses one. */
class RealRuntimeTest {
    private static final String NEGATION = System.getProperty("project.root") + "/tests/models/negation.onnx";

    private static long handle(Class<?> type, String name, Object owner) throws ReflectiveOperationException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return field.getLong(owner);
    }

    private static void assertThatTheAllocatorIsOf(GpuPool pool) throws ReflectiveOperationException {
        long allocator = StandIn.allocator(handle(Class.forName("ai.onnxruntime.OnnxRuntime"), "ortApiHandle", null),
                handle(OrtEnvironment.class, "nativeHandle", OrtEnvironment.getEnvironment()), pool.device().ordinal());
        long block = StandIn.allocate(allocator, 1000, 0);
        assertThat(pool.sizeOf(block)).isEqualTo(1000);
        StandIn.free(allocator, block);
    }

    @Test
    void eachGpuHasOnePoolAtATimeAndSessionsGoOnRunning() throws OrtException, ReflectiveOperationException {
        try (OrtSession.SessionOptions options = new OrtSession.SessionOptions();
                GpuPool second = GpuPool.onDevice(2);
                GpuPool successor = GpuPool.onDevice(0)) {
            assertThatIllegalStateException().isThrownBy(() -> LazyFreeOnnx.configure(options))
                    .withMessageContaining("install(pool) first");
            try (GpuPool first = GpuPool.onDevice(0)) {
                LazyFreeOnnx.install(second, first);
                LazyFreeOnnx.install(first);
                assertThatIllegalStateException().isThrownBy(() -> LazyFreeOnnx.install(successor))
                        .withMessageContaining(first.name());
                assertThatTheAllocatorIsOf(first);
            }
            LazyFreeOnnx.install(successor);
            assertThatTheAllocatorIsOf(successor);
            assertThatTheAllocatorIsOf(second);

            LazyFreeOnnx.configure(options);
            LazyFreeOnnx.configure(options);
            assertThat(options.getConfigEntries()).containsEntry("session.use_env_allocators", "1");
            OrtEnvironment environment = OrtEnvironment.getEnvironment();
            try (OrtSession session = environment.createSession(NEGATION, options);
                    OnnxTensor x = OnnxTensor.createTensor(environment, new float[] {1, -2});
                    OrtSession.Result result = session.run(Map.of("x", x))) {
                assertThat(result.get(0).getValue()).isEqualTo(new float[] {-1, 2});
            }
        }
    }

    @Test
    void aSimulatedPoolIsRefused() {
        try (GpuPool pool = GpuPool.builder().simulated(1 << 30).build()) {
            assertThatIllegalArgumentException().isThrownBy(() -> LazyFreeOnnx.install(pool))
                    .withMessageContaining("simulated");
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"1.22.2", "1.9.0", "2.23.0", "nightly"})
    void aVersionThatNamesNoStreamIsRefused(String version) {
        assertThatExceptionOfType(UnsupportedOperationException.class)
                .isThrownBy(() -> OnnxAdapter.requireStreams(version))
                .withMessageContainingAll("1.23", "which stream", version);
    }
}
