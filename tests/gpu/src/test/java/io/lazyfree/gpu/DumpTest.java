package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.tools.Main;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.api.io.TempDir;

/** Workers on their own streams fill a cache until memory runs out. The dump must fail again without the GPU. */
@EnabledIf(Gpu.AVAILABLE)
class DumpTest {
    private static final List<String> WORKERS = List.of("encoder", "decoder", "loader", "sampler");
    private static final AllocationTag CACHE = AllocationTag.of("cache");
    private static final int LIVE_BLOCKS = 24;
    /** Together, enough operations for the recorder to have forgotten the first ones. */
    private static final int STEPS_PER_ENTRY = 200;
    private static final int ENTRIES_THAT_FIT = 200;

    private final Gpu gpu = Gpu.enter();
    private volatile boolean failed;

    @TempDir
    private Path directory;

    @Test
    void aJobThatReachesItsLimitIsReproduced() throws Exception {
        failAndReplay(GpuPool.builder().limit(1024 * MIB));
    }

    @Test
    void aJobThatFillsTheDeviceIsReproduced() throws Exception {
        failAndReplay(GpuPool.builder());
    }

    private void failAndReplay(GpuPoolBuilder builder) throws IOException, InterruptedException {
        Path dump = directory.resolve("job.csv");
        try (GpuPool pool = builder.name("serving").flightRecorder(dump).build()) {
            long entry = Math.min(pool.deviceFreeBytes(), pool.limit()) / ENTRIES_THAT_FIT;
            IntStream.range(0, WORKERS.size()).mapToObj(worker -> CompletableFuture.runAsync(
                    () -> work(pool, worker, entry), task -> new Thread(task).start()))
                    .toList().forEach(CompletableFuture::join);
            assertThat(gpu.wrongWords()).isZero();
            assertThat(pool.stats().failures()).isPositive();
        }
        Process replay = Gpu.spawn(Main.class, "replay", dump.toString(), "--no-find-limit");
        String report = new String(replay.getInputStream().readAllBytes(), UTF_8);
        assertThat(report).containsPattern("reproduced (\\d+) of \\1 real failure")
                .contains("4 streams", "blocks  cache");
        assertThat(replay.waitFor()).isOne();
    }

    private void work(GpuPool pool, int worker, long entry) {
        CUstream handle = Gpu.enter().stream();
        GpuStream stream = worker % 2 == 0 ? pool.register(Gpu.handle(handle)) : GpuStream.of(Gpu.handle(handle));
        AllocationTag tag = AllocationTag.of(WORKERS.get(worker));
        SplittableRandom random = new SplittableRandom(worker);
        List<Long> live = new ArrayList<>();
        try {
            for (int step = 1; !failed; step++) {
                long size = 8 * random.nextLong(1, MIB >> random.nextInt(8));
                long block = pool.allocate(size, stream, tag);
                gpu.fill(handle, block, size, block);
                live.add(block);
                if (live.size() > LIVE_BLOCKS) {
                    long old = live.remove(random.nextInt(LIVE_BLOCKS));
                    gpu.check(handle, old, pool.sizeOf(old), old);
                    pool.free(old);
                }
                if (step % STEPS_PER_ENTRY == 0) {
                    pool.allocate(entry, stream, CACHE);
                }
            }
        } catch (GpuOutOfMemoryException expected) {
            failed = true;
        }
    }
}
