package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import java.util.SplittableRandom;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** A free and an allocation, on the simulated device, which a warm call never reaches. */
@State(Scope.Thread)
public class PoolBenchmark {
    @Param({"10000", "100000", "1000000"})
    public int liveBlocks;

    private final GpuPool pool = GpuPool.builder().simulated(80L << 30).build();
    private final SplittableRandom random = new SplittableRandom(1);
    private long[] blocks = {};
    private int oldest;

    @Setup
    public void fill() {
        blocks = random.longs(liveBlocks, 1, 16 << 10).map(pool::allocate).toArray();
    }

    @TearDown
    public void close() {
        for (long block : blocks) {
            pool.free(block);
        }
        pool.close();
    }

    /** Among many blocks, reading the chosen address is a cache miss of the benchmark's own. */
    @Benchmark
    public void randomBlock() {
        replace(random.nextInt(blocks.length));
    }

    /** The benchmark reads its addresses in order, while the pool's record of each is as cold as can be. */
    @Benchmark
    public void oldestBlock() {
        oldest = oldest + 1 == blocks.length ? 0 : oldest + 1;
        replace(oldest);
    }

    /** The new block has a random size up to 16 KiB. */
    private void replace(int slot) {
        pool.free(blocks[slot]);
        blocks[slot] = pool.allocate(1 + random.nextInt(16 << 10));
    }
}
