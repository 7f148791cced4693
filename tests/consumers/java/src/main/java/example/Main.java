package example;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.LazyFreeCache;
import io.lazyfree.PoolStats;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** The main job, on a simulated device unless the argument is a GPU's number. */
public final class Main {
    private static final long MIB = 1 << 20;

    private Main() {}

    public static void main(String[] arguments) {
        try (GpuPool pool = arguments.length == 0
                ? GpuPool.builder().simulated(1024 * MIB).build() : GpuPool.onDevice(Integer.parseInt(arguments[0]))) {
            copyThereAndBack(pool);
            reuseAFreedBlock(pool);
            keepBlocksInACache(pool);
            PoolStats stats = pool.stats();
            check(stats.allocations() == 4 && stats.frees() == 4 && stats.liveBytes() == 0, "the counters balance");
            System.out.println("Java on " + pool.device().name() + ": " + stats);
        }
    }

    private static void copyThereAndBack(GpuPool pool) {
        byte[] sent = "there and back".getBytes(StandardCharsets.UTF_8);
        byte[] received = new byte[sent.length];
        try (DeviceBuffer buffer = pool.buffer(sent.length)) {
            buffer.copyFrom(sent);
            buffer.copyTo(received);
        }
        check(Arrays.equals(sent, received), "the bytes come back");
    }

    private static void reuseAFreedBlock(GpuPool pool) {
        pool.free(pool.allocate(MIB));
        long driverCalls = pool.stats().driverCalls();
        pool.free(pool.allocate(MIB));
        check(pool.stats().driverCalls() == driverCalls, "reuse needs no driver call");
    }

    private static void keepBlocksInACache(GpuPool pool) {
        try (LazyFreeCache cache = LazyFreeCache.create(16 * MIB, (address, size) -> pool.free(address))) {
            long address = pool.allocate(MIB);
            cache.add(address, MIB);
            check(cache.takeExact(MIB) == address, "the cache returns the block");
            cache.add(address, MIB);
        }
    }

    private static void check(boolean holds, String expectation) {
        if (!holds) {
            throw new AssertionError("expected that " + expectation);
        }
    }
}
