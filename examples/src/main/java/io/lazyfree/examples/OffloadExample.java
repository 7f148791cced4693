package io.lazyfree.examples;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.MemoryKind;
import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import jcuda.driver.CUfunction;

/** Eight threads train 512 MiB of parameters with Adagrad, in a pool of 128 MiB. */
public final class OffloadExample {
    private static final long LIMIT = 128 << 20;
    private static final int THREADS = 8;
    private static final int SHARDS = 32;
    private static final int STEPS = 4;
    /** In a shard. A parameter is two floats, and its gradient is one. */
    private static final int PARAMETERS = 2 << 20;
    private static final int PER_UPLOAD = PARAMETERS / 8;

    private OffloadExample() {}

    /**
     * Trains on GPU 0, and checks every parameter against the CPU.
     *
     * @param args none to compile with NVRTC, or {@code --nvcc} to compile with that
     * @throws Exception if the kernel cannot be compiled
     */
    public static void main(String[] args) throws Exception {
        float[] gradients = new float[PARAMETERS + STEPS * SHARDS];
        Random random = new Random(1);
        IntStream.range(0, gradients.length).forEach(i -> gradients[i] = random.nextFloat() - 0.5f);
        try (GpuPool pool = GpuPool.builder().limit(LIMIT).build();
                GpuPool host = GpuPool.builder().memory(MemoryKind.PINNED_HOST).build();
                DeviceBuffer pinned = host.buffer(4L * gradients.length);
                SpillStore store = SpillStore.create(pool, 2 * LIMIT, Path.of(System.getProperty("java.io.tmpdir")));
                Budget budget = Budget.of(pool, "training", LIMIT)) {
            CUfunction adagrad = Kernels.function(Kernels.load("adagrad.cu", args), "adagrad");
            pinned.copyFrom(gradients);
            List<Spillable> shards = IntStream.range(0, SHARDS).mapToObj(shard -> {
                DeviceBuffer buffer = pool.buffer(8L * PARAMETERS);
                buffer.copyFrom(onCpu(gradients, shard, 0));
                return store.add(buffer);
            }).toList();

            IntStream.range(0, THREADS).mapToObj(thread -> CompletableFuture.runAsync(() -> {
                try (CudaStream copy = new CudaStream(pool); CudaStream compute = new CudaStream(pool)) {
                    for (int turn = thread; turn < STEPS * SHARDS; turn += THREADS) {
                        try (DeviceBuffer batch = pinned.slice(4L * turn, 4L * PARAMETERS)) {
                            step(budget, shards.get(turn % SHARDS), batch, adagrad, copy, compute);
                        }
                    }
                }
            }, task -> new Thread(task).start())).toList().forEach(CompletableFuture::join);
            System.out.printf("%d spills; %d MiB on the host and %d MiB on disk%n",
                    pool.stats().spills(), store.hostBytes() >> 20, store.diskBytes() >> 20);

            float[] result = new float[2 * PARAMETERS];
            for (int shard = 0; shard < SHARDS; shard++) {
                try (DeviceBuffer parameters = shards.get(shard).acquire()) {
                    parameters.copyTo(result);
                }
                if (!Arrays.equals(result, onCpu(gradients, shard, STEPS))) {
                    throw new IllegalStateException("shard " + shard + " differs from the CPU's");
                }
            }
            System.out.printf("%d parameters are right, in %d MiB of %s%n",
                    SHARDS * PARAMETERS, pool.stats().peakReservedBytes() >> 20, pool.device().name());
        }
    }

    /** It needs 24 MiB, so at most five fit. It has all of that before it changes anything, so it can be repeated. */
    private static void step(Budget budget, Spillable shard, DeviceBuffer batch, CUfunction kernel,
            CudaStream copy, CudaStream compute) {
        budget.run(shard, whole -> List.of(), (scope, whole) -> {
            DeviceBuffer gradients = scope.buffer(batch.size(), copy.registered());
            gradients.useOn(compute.registered());
            try (DeviceBuffer parameters = whole.acquire(compute.registered())) {
                // Each kernel waits for its own upload alone, so the next upload runs beside it.
                for (long first = 0; first < PARAMETERS; first += PER_UPLOAD) {
                    DeviceBuffer part = gradients.slice(4 * first, 4L * PER_UPLOAD);
                    try (DeviceBuffer source = batch.slice(4 * first, part.size())) {
                        part.copyFrom(source).awaitOn(compute.registered());
                    }
                    long updated = parameters.address() + 8 * first;
                    Kernels.launch(kernel, PER_UPLOAD, compute.handle(), updated, part.address());
                }
            }
            return null;
        });
    }

    private static float[] onCpu(float[] gradients, int shard, int steps) {
        float[] parameters = new float[2 * PARAMETERS];
        Arrays.fill(parameters, 1 + shard);
        for (int turn = shard; turn < steps * SHARDS; turn += SHARDS) {
            for (int i = 0; i < PARAMETERS; i++) {
                float gradient = gradients[turn + i];
                float squares = Math.fma(gradient, gradient, parameters[2 * i + 1]);
                parameters[2 * i] = Math.fma(-0.125f, gradient / (float) Math.sqrt(squares), parameters[2 * i]);
                parameters[2 * i + 1] = squares;
            }
        }
        return parameters;
    }
}
