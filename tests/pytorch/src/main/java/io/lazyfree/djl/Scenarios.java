package io.lazyfree.djl;

import ai.djl.Device;
import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.pytorch.jni.JniUtils;
import ai.djl.translate.NoopTranslator;
import ai.djl.translate.TranslateException;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.pytorch.LazyFreeTorch;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import java.util.zip.CRC32;

/** One process's worth of checks: {@code Scenarios stock|lazyfree|exit FOLDER}, with transformer.pt in the folder. */
public final class Scenarios {
    private static final long LIMIT = 4L << 30;
    private static final long MOST = LIMIT / 100 * 70;

    private final GpuPool pool = GpuPool.builder().device(0).limit(LIMIT).build();
    private final NDManager manager = Engine.getEngine("PyTorch").newBaseManager(Device.gpu(0));
    private final Path folder;

    private Scenarios(Path folder) {
        this.folder = folder;
    }

    /** Prints a line for each check that passes, and throws at the first that does not. */
    public static void main(String[] arguments) throws IOException, MalformedModelException, TranslateException {
        // Otherwise DJL asks the network about its host, and reports its use.
        System.setProperty("ai.djl.offline", "true");
        System.setProperty("OPT_OUT_TRACKING", "true");
        Scenarios scenarios = new Scenarios(Path.of(arguments[1]));
        switch (arguments[0]) {
            case "stock" -> scenarios.withoutLazyfree();
            case "lazyfree" -> scenarios.withLazyfree();
            case "exit" -> scenarios.exitUnderLiveTensors();
            default -> throw new IllegalArgumentException("no such scenario: " + arguments[0]);
        }
    }

    private static void check(boolean holds, String claim) {
        if (!holds) {
            throw new AssertionError("it is not so that " + claim);
        }
        System.out.println("ok: " + claim);
    }

    private static String failureOf(Class<? extends RuntimeException> expected, Runnable action) {
        try {
            action.run();
        } catch (RuntimeException e) {
            return String.valueOf(expected.cast(e).getMessage());
        }
        throw new AssertionError("no " + expected.getSimpleName() + " was thrown");
    }

    private NDArray ones(long bytes) {
        return manager.ones(new Shape(bytes / Float.BYTES));
    }

    private boolean works(long bytes) {
        try (NDArray tensor = ones(bytes); NDArray least = tensor.min()) {
            return least.getFloat() == 1;
        }
    }

    private void withoutLazyfree() throws IOException, MalformedModelException, TranslateException {
        runTransformer();
        check(failureOf(IllegalStateException.class, () -> LazyFreeTorch.install(pool)).contains("too late"),
                "a late call is refused");
        check(works(1 << 20) && pool.stats().allocations() == 0, "libtorch goes on with its own allocator");
    }

    private void withLazyfree() throws IOException, MalformedModelException, TranslateException {
        LazyFreeTorch.install(pool);
        runTransformer();
        check(pool.stats().allocations() > 1000, "the model allocated from the pool: " + pool.stats());

        check(works(MOST), "libtorch takes 70% of the limit");
        pool.buffer(MOST).close();
        check(works(MOST) && pool.stats().peakReservedBytes() <= LIMIT, "Java takes 70%, and libtorch again");

        try (NDArray held = ones(MOST)) {
            String report = failureOf(EngineException.class, () -> ones(MOST));
            check(report.startsWith("CUDA out of memory.") && report.contains("PyTorch") && held.getFloat(0) == 1,
                    "running out is an EngineException: " + report.lines().findFirst().orElseThrow());
        }
        beRescuedByASpillStore();

        JniUtils.emptyCudaCache();
        check(pool.stats().reservedBytes() < LIMIT / 10, "emptying the cache trims");

        NDArray orphan = ones(1 << 20);
        pool.close();
        orphan.close();
        check(failureOf(EngineException.class, () -> ones(1 << 20)).contains("closed"),
                "a tensor outlives the pool, and the next is refused");
    }

    private void beRescuedByASpillStore() {
        int[] numbers = new Random(1).ints(1 << 16).toArray();
        int[] back = new int[numbers.length];
        try (SpillStore store = SpillStore.create(pool, LIMIT / 2, folder)) {
            DeviceBuffer buffer = pool.buffer(LIMIT / 8 * 3);
            buffer.copyFrom(numbers);
            Spillable table = store.add(buffer);
            check(works(MOST) && store.hostBytes() > 0, "a SpillStore makes room for a tensor");
            try (DeviceBuffer again = table.acquire()) {
                again.copyTo(back);
            }
        }
        check(Arrays.equals(numbers, back), "the spilled buffer comes back whole");
    }

    private void exitUnderLiveTensors() {
        LazyFreeTorch.install(pool);
        NDArray square = manager.ones(new Shape(1024, 1024));
        check(square.matMul(square).getFloat(0, 0) == 1024, "the JVM exits with tensors and cuBLAS's workspace live");
        System.exit(0);
    }

    /** Prints a checksum of every output, for run.sh to compare between allocators. */
    private void runTransformer() throws IOException, MalformedModelException, TranslateException {
        Random random = new Random(0);
        CRC32 checksum = new CRC32();
        try (Model model = Model.newInstance("transformer", manager.getDevice(), "PyTorch")) {
            model.load(folder);
            try (Predictor<NDList, NDList> predictor = model.newPredictor(new NoopTranslator())) {
                for (int step = 0; step < 40; step++) {
                    try (NDManager batch = manager.newSubManager()) {
                        Shape shape = new Shape(1 + random.nextInt(16), 16 + random.nextInt(497));
                        NDArray tokens = batch.create(random.longs(shape.size(), 0, 1000).toArray(), shape);
                        checksum.update(predictor.predict(new NDList(tokens)).head().toByteArray());
                    }
                }
            }
        }
        System.out.println("checksum " + checksum.getValue());
    }
}
