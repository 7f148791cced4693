package io.lazyfree.agent.internal;

import io.lazyfree.Gpus;
import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.onnxruntime.internal.OnnxAdapter;
import io.lazyfree.pytorch.internal.TorchAdapter;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Installs the adapters, when the classes that {@link HookTransformer} has changed call the public methods. None of
 * those throws: a library that gets no adapter still has its allocations intercepted.
 */
public final class Adapters {
    private static volatile @Nullable Adapters running;

    private final Options options;
    private final long findPool;
    private final Set<Object> sessionOptionsWithGpu = Collections.newSetFromMap(new WeakHashMap<>());
    private final Set<Object> parallelSessionOptions = Collections.newSetFromMap(new WeakHashMap<>());
    /** Whether each {@code OrtEnvironment} has taken the adapter. */
    private final Map<Object, Boolean> environments = new WeakHashMap<>();
    private final Set<String> said = new HashSet<>();
    private boolean hasTorch;

    private Adapters(Options options, long findPool) {
        this.options = options;
        this.findPool = findPool;
    }

    static void start(Options options, long findPool) {
        running = new Adapters(options, findPool);
    }

    private static Adapters running() {
        return Objects.requireNonNull(running);
    }

    /** Is given the {@code SessionOptions}. A program that only runs on the CPU never starts the driver. */
    public static void beforeOnnxGpuProvider(Object[] arguments) {
        Adapters adapters = running();
        synchronized (adapters) {
            adapters.sessionOptionsWithGpu.add(arguments[0]);
        }
    }

    /**
     * Is given the {@code SessionOptions} and the mode. In parallel mode, operators run on threads whose streams and
     * captures the adapter cannot follow, so such a session keeps its arena.
     */
    public static void beforeOnnxExecutionMode(Object[] arguments) {
        Adapters adapters = running();
        synchronized (adapters) {
            if (arguments[1] instanceof Enum<?> mode && mode.name().equals("PARALLEL")) {
                adapters.parallelSessionOptions.add(arguments[0]);
            } else {
                adapters.parallelSessionOptions.remove(arguments[0]);
            }
        }
    }

    /** Is given the {@code OrtEnvironment} and the {@code SessionOptions}. */
    public static void beforeOnnxSession(Object[] arguments) {
        running().serveOnnx(arguments[0], arguments[1]);
    }

    /**
     * Is given the {@code RunOptions}, a key and its value, and returns the value to use. A run that asks to shrink a
     * GPU's arena would fail, since a session on the pool has none.
     */
    public static Object beforeOnnxRunEntry(Object[] arguments) {
        if ("memory.enable_memory_arena_shrinkage".equals(arguments[1]) && arguments[2] instanceof String arenas
                && arenas.contains("gpu") && OnnxAdapter.supports(arguments[0].getClass())
                && running().pools("onnxruntime").isPresent()) {
            return Arrays.stream(arenas.split(";")).filter(arena -> !arena.startsWith("gpu"))
                    .collect(Collectors.joining(";"));
        }
        return arguments[2];
    }

    /** Is given nothing. */
    public static void afterTorchLoads(Object[] arguments) {
        running().serveTorch();
    }

    private synchronized void serveOnnx(Object environment, Object sessionOptions) {
        if (!sessionOptionsWithGpu.remove(sessionOptions)) {
            return;
        }
        try {
            Class<?> type = sessionOptions.getClass();
            Map<?, ?> entries = (Map<?, ?>) type.getMethod("getConfigEntries").invoke(sessionOptions);
            if (environments.computeIfAbsent(environment, this::installOnnx)
                    && !parallelSessionOptions.contains(sessionOptions)
                    && !entries.containsKey(OnnxAdapter.USE_ENVIRONMENT_ALLOCATORS)) {
                type.getMethod("addConfigEntry", String.class, String.class)
                        .invoke(sessionOptions, OnnxAdapter.USE_ENVIRONMENT_ALLOCATORS, "1");
            }
        } catch (ReflectiveOperationException e) {
            keepsItsAllocator("ONNX Runtime", e);
        }
    }

    private boolean installOnnx(Object environment) {
        return pools("onnxruntime")
                .filter(pools -> attempt("ONNX Runtime", () -> OnnxAdapter.install(environment, pools))).isPresent();
    }

    private synchronized void serveTorch() {
        if (!hasTorch && Interception.isLoaded("libtorch_cuda.so")) {
            hasTorch = true;
            pools("pytorch").ifPresent(pools -> attempt("PyTorch", () -> TorchAdapter.install(pools)));
        }
    }

    /** An adapter has no other source of memory, so it is installed only if every GPU gets a pool. */
    private Optional<AdapterPools> pools(String library) {
        if (options.excludes(library) || Gpus.whyUnavailable().isPresent()) {
            return Optional.empty();
        }
        int gpus = Gpus.list().size();
        return IntStream.range(0, gpus).allMatch(options::serves)
                ? Optional.of(AdapterPools.ofAgent(gpus, findPool)) : Optional.empty();
    }

    private boolean attempt(String library, Runnable install) {
        try {
            install.run();
        } catch (RuntimeException | LinkageError e) {
            keepsItsAllocator(library, e);
            return false;
        }
        if (said.add(library)) {
            Messages.say("serving " + library);
        }
        return true;
    }

    private void keepsItsAllocator(String library, Throwable cause) {
        String text = library + " keeps its own allocator, on top of the pool: "
                + Objects.requireNonNullElse(cause.getMessage(), cause.toString());
        if (said.add(text)) {
            Messages.warn(text);
        }
    }
}
