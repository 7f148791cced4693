package io.lazyfree.programs;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.providers.OrtCUDAProviderOptions;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.onnxruntime.LazyFreeOnnx;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Checks the add-on, without the agent: {@code ENCODER FIXED_MODEL BINDING_LIBRARY}. */
public final class OnnxScenarios {
    private static final long LIMIT = 4L << 30;
    private static final int MIB = 1 << 20;

    private final GpuPool pool = GpuPool.builder().limit(LIMIT).build();
    private final String encoder;
    private final String fixed;

    private OnnxScenarios(String encoder, String fixed) {
        this.encoder = encoder;
        this.fixed = fixed;
    }

    /** Prints a line for each check that passes, and throws at the first that does not. */
    public static void main(String[] arguments) throws OrtException, ReflectiveOperationException {
        System.load(arguments[2]);
        OnnxScenarios scenarios = new OnnxScenarios(arguments[0], arguments[1]);
        LazyFreeOnnx.install(scenarios.pool);
        scenarios.runningOut();
        scenarios.sessionsComeAndGo();
        scenarios.inParallelMode();
        scenarios.binding(false);
        scenarios.binding(true);
    }

    private static void check(boolean holds, String claim) {
        if (!holds) {
            throw new AssertionError("it is not so that " + claim);
        }
        System.out.println("ok: " + claim);
    }

    private static OrtSession open(String model, boolean pooled, boolean graph) throws OrtException {
        try (OrtSession.SessionOptions options = new OrtSession.SessionOptions();
                OrtCUDAProviderOptions cuda = new OrtCUDAProviderOptions(0)) {
            cuda.add("enable_cuda_graph", graph ? "1" : "0");
            options.addCUDA(cuda);
            if (pooled) {
                LazyFreeOnnx.configure(options);
            }
            return OrtEnvironment.getEnvironment().createSession(model, options);
        }
    }

    private void runningOut() throws OrtException {
        try (OrtSession stock = open(encoder, false, false); OrtSession session = open(encoder, true, false)) {
            long expected = OnnxServing.run(stock, 32, 512, 1);
            long weights = pool.stats().liveBytes();
            check(pool.liveByTag().toString().contains("ONNX Runtime"), "the weights have their tag");
            DeviceBuffer spare = pool.buffer(LIMIT - weights - 256 * MIB);
            String report = "";
            try {
                OnnxServing.run(session, 32, 512, 1);
            } catch (OrtException e) {
                report = e.getMessage();
            }
            check(report.contains("out of GPU memory") && report.contains("limit"), "running out throws the report");
            pool.addSpillHandler(bytes -> {
                spare.close();
                return true;
            });
            check(OnnxServing.run(session, 32, 512, 1) == expected, "after a spill the session gives the right answer");
        }
        check(pool.stats().liveBytes() == 0, "a closed session leaves no block");
    }

    /** Its operators run on threads of ONNX Runtime's own. */
    private void inParallelMode() throws OrtException {
        try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
            options.setExecutionMode(OrtSession.SessionOptions.ExecutionMode.PARALLEL);
            options.addCUDA(0);
            LazyFreeOnnx.configure(options);
            try (OrtSession stock = open(encoder, false, false);
                    OrtSession session = OrtEnvironment.getEnvironment().createSession(encoder, options)) {
                check(repeat(session, 8, 1, OnnxServing.run(stock, 8, 200, 1)), "the parallel mode is right");
            }
        }
    }

    private void sessionsComeAndGo() throws OrtException {
        try (OrtSession stock = open(encoder, false, false); OrtSession shared = open(encoder, true, false)) {
            List<CompletableFuture<Boolean>> threads = new ArrayList<>();
            for (int thread = 0; thread < 4; thread++) {
                int batch = 4 + thread;
                long expected = OnnxServing.run(stock, batch, 200, thread);
                long seed = thread;
                threads.add(CompletableFuture.supplyAsync(() -> repeat(shared, batch, seed, expected),
                        work -> new Thread(work).start()));
            }
            check(threads.stream().allMatch(CompletableFuture::join), "runs are right while sessions come and go");
        }
        pool.trim();
        check(pool.stats().reservedBytes() == 0, "all memory goes back once the sessions have gone");
    }

    private boolean repeat(OrtSession shared, int batch, long seed, long expected) {
        boolean isRight = true;
        for (int round = 0; round < 4; round++) {
            try (OrtSession own = open(encoder, true, false)) {
                for (int run = 0; run < 20; run++) {
                    isRight &= OnnxServing.run(run % 2 == 0 ? own : shared, batch, 200, seed) == expected;
                }
            } catch (OrtException e) {
                throw new IllegalStateException(e);
            }
        }
        return isRight;
    }

    /** Between the runs, Java takes and fills all the memory that the pool has idle. */
    private void binding(boolean graph) throws OrtException, ReflectiveOperationException {
        float[] pattern = new float[MIB / Float.BYTES];
        Arrays.fill(pattern, 7);
        try (OrtSession stock = open(fixed, false, false); OrtSession session = open(fixed, true, graph)) {
            long api = field(Class.forName("ai.onnxruntime.OnnxRuntime"), "ortApiHandle").getLong(null);
            Field handle = field(OrtSession.class, "nativeHandle");
            long reference = bind(api, handle.getLong(stock));
            long binding = bind(api, handle.getLong(session));
            boolean isRight = true;
            List<DeviceBuffer> others = new ArrayList<>();
            for (int run = 0; run < 6; run++) {
                isRight &= run(binding, run) == run(reference, run);
                for (long idle = pool.stats().reservedBytes() - pool.stats().liveBytes(); idle > 0; idle -= MIB) {
                    others.add(pool.buffer(MIB));
                    others.get(others.size() - 1).copyFrom(pattern);
                }
            }
            float[] found = new float[pattern.length];
            for (DeviceBuffer other : others) {
                other.copyTo(found);
                isRight &= Arrays.equals(found, pattern);
                other.close();
            }
            release(binding);
            release(reference);
            check(isRight, (graph ? "a CUDA graph" : "I/O binding") + " is right, and leaves other blocks alone");
        }
        pool.trim();
        check(pool.stats().reservedBytes() == 0, "its memory goes with its session");
    }

    private static Field field(Class<?> type, String name) throws NoSuchFieldException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    // Java's API has no I/O binding, so native/binding.cu does that through the C API.
    private static native long bind(long api, long session);

    private static native long run(long binding, int seed);

    private static native void release(long binding);
}
