package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuEventCreate;
import static jcuda.driver.JCudaDriver.cuEventRecord;
import static jcuda.driver.JCudaDriver.cuStreamWaitEvent;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.GrowableBuffer;
import io.lazyfree.PoolStats;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import jcuda.driver.CUevent;
import jcuda.driver.CUevent_flags;
import jcuda.driver.CUstream;

/**
 * 16 threads on 8 streams churn near the limit. The device fills every block after its allocation and
 * checks it before its free. The exit code says whether every word was right.
 *
 * <p>Usage: {@code Stress OPERATIONS [SECONDS]}. A run that the seconds cut short says how far it came, and fails.
 * With {@code -DpeerAccess=true} the pool has that option, and must move no page. With {@code -Doverflow=true} each
 * thread also resizes a growable buffer, and the pool must overflow to the host.
 */
final class Stress {
    private static final int THREADS = 16;
    private static final int STREAMS = 8;
    private static final int LIVE_BLOCKS = 64;
    private static final long LIMIT = 352 * MIB;
    private static final boolean PEER_ACCESS = Boolean.getBoolean("peerAccess");
    private static final boolean OVERFLOW = Boolean.getBoolean("overflow");
    private static final long LARGEST_GROWABLE = 12 * MIB;

    private final Gpu gpu = Gpu.enter();
    private final GpuPool pool =
            GpuPool.builder().limit(LIMIT).peerAccess(PEER_ACCESS).overflow(OVERFLOW ? LIMIT / 4 : 0).build();
    private final CUstream[] handles = new CUstream[STREAMS];
    private final GpuStream[] streams = new GpuStream[STREAMS];
    private volatile boolean timeIsUp;

    private record Block(long address, long size, long seed) {
        long[] job(boolean check) {
            return new long[] {address, size / Long.BYTES, seed << 1 | (check ? 1 : 0)};
        }
    }

    private Stress() {
        for (int i = 0; i < STREAMS; i++) {
            handles[i] = gpu.stream();
            streams[i] = i < 6 ? pool.register(Gpu.handle(handles[i])) : GpuStream.of(Gpu.handle(handles[i]));
        }
    }

    public static void main(String[] args) {
        Stress stress = new Stress();
        long start = System.nanoTime();
        long each = Long.parseLong(args[0]) / 2 / THREADS;
        if (args.length > 1) {
            CompletableFuture.delayedExecutor(Long.parseLong(args[1]), TimeUnit.SECONDS)
                    .execute(() -> stress.timeIsUp = true);
        }
        IntStream.range(0, THREADS).mapToObj(thread -> CompletableFuture.runAsync(
                () -> stress.churn(thread, each), task -> new Thread(task).start()))
                .toList().forEach(CompletableFuture::join);
        long wrong = stress.gpu.wrongWords();
        PoolStats stats = stress.pool.stats();
        System.out.printf("%d operations in %.0f s, %d remaps, %d refusals, peak %d of %d MiB and %d on the host, "
                + "%d wrong words%n",
                stats.allocations() + stats.frees(), (System.nanoTime() - start) / 1e9, stats.remaps(),
                stats.outOfMemoryErrors(), stats.peakReservedBytes() / MIB, LIMIT / MIB,
                stats.peakHostBytes() / MIB, wrong);
        System.exit(wrong == 0 && stats.remaps() > 0 != PEER_ACCESS && stats.liveBytes() == 0
                && stats.peakHostBytes() > 0 == OVERFLOW
                && stats.allocations() == (each + (OVERFLOW ? 1 : 0)) * THREADS ? 0 : 1);
    }

    private static long size(SplittableRandom random) {
        int luck = random.nextInt(4000);
        return Long.BYTES * random.nextLong(1, luck == 0 ? 6 * MIB : luck < 200 ? MIB / 2 : 8192);
    }

    private void churn(int thread, long wanted) {
        Gpu.enter();
        SplittableRandom random = new SplittableRandom(thread);
        CUevent event = new CUevent();
        cuEventCreate(event, CUevent_flags.CU_EVENT_DISABLE_TIMING);
        int home = thread % STREAMS;
        List<Block> live = new ArrayList<>();
        GrowableBuffer growable = OVERFLOW ? pool.growable(LARGEST_GROWABLE, streams[home]) : null;
        long growableSeed = 0;
        for (long made = 0, round = 0; made < wanted && !timeIsUp || !live.isEmpty(); round++) {
            long allocations = timeIsUp ? made : wanted;
            List<Block> leaving = new ArrayList<>();
            while (leaving.size() < Gpu.BATCH / 2 && live.size() > (made < allocations ? LIVE_BLOCKS : 0)) {
                leaving.add(live.remove(random.nextInt(live.size())));
            }
            List<long[]> jobs = new ArrayList<>();
            for (int i = 0; i < Gpu.BATCH / 2 && made < allocations; i++) {
                long size = size(random);
                try {
                    live.add(new Block(pool.allocate(size, streams[home]), size, made * THREADS + thread));
                    jobs.add(live.get(live.size() - 1).job(false));
                    made++;
                } catch (GpuOutOfMemoryException e) {
                    // Near the limit a request may fail. The round ends early, and frees what it has chosen.
                    break;
                }
            }
            // Now and then the last reader is another stream, and now and then it lags.
            int reader = random.nextInt(50) == 0 ? random.nextInt(STREAMS) : home;
            if (reader != home) {
                launch(home, jobs);
                cuEventRecord(event, handles[home]);
                cuStreamWaitEvent(handles[reader], event, 0);
            }
            if (random.nextInt(100) == 0) {
                gpu.spin(handles[reader], 500);
            }
            leaving.forEach(block -> jobs.add(block.job(true)));
            launch(reader, jobs);
            leaving.forEach(block -> free(block, home, reader));
            if (round % 1000 == 60 * thread) {
                pool.trim();
            }
            if (growable != null && random.nextInt(8) == 0) {
                growableSeed = resize(growable, handles[home], growableSeed, random);
            }
        }
        if (growable != null) {
            gpu.check(handles[home], growable.address(), growable.size(), growableSeed);
            growable.close();
        }
    }

    /** Checks what it gives up and what it keeps, and returns the seed that it then fills it with. */
    private long resize(GrowableBuffer buffer, CUstream on, long seed, SplittableRandom random) {
        long before = buffer.size();
        gpu.check(on, buffer.address(), before, seed);
        try {
            buffer.resize(Long.BYTES * random.nextLong(LARGEST_GROWABLE / Long.BYTES));
        } catch (GpuOutOfMemoryException e) {
            return seed;
        }
        gpu.check(on, buffer.address(), Math.min(before, buffer.size()), seed);
        long next = random.nextLong(Long.MAX_VALUE);
        gpu.fill(on, buffer.address(), buffer.size(), next);
        return next;
    }

    private void launch(int stream, List<long[]> jobs) {
        if (!jobs.isEmpty()) {
            gpu.run(handles[stream], jobs);
            jobs.clear();
        }
    }

    private void free(Block block, int home, int reader) {
        if (reader != home && block.size() % 16 == 0) {
            pool.useOn(block.address(), streams[reader]);
            pool.free(block.address(), streams[home]);
        } else {
            pool.free(block.address(), streams[reader]);
        }
    }
}
