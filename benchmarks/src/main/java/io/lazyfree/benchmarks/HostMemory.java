package io.lazyfree.benchmarks;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.SplittableRandom;

/** The process's resident memory over a long run, and against the number of live blocks. For Linux. */
public final class HostMemory {
    private HostMemory() {}

    public static void main(String[] args) throws IOException {
        SplittableRandom random = new SplittableRandom(1);
        try (GpuPool pool = GpuPool.builder().simulated(80L << 30).build()) {
            GpuStream[] streams = {GpuStream.DEFAULT, pool.register(0x1000), GpuStream.of(0x2000)};
            long[] blocks = new long[10_000];
            for (int millions = 10; millions <= 100; millions += 10) {
                for (int pair = 0; pair < 5_000_000; pair++) {
                    int slot = random.nextInt(blocks.length);
                    // One block in a hundred is freed on a stream that may not be its own.
                    pool.free(blocks[slot], streams[(pair % 100 == 0 ? pair : slot) % streams.length]);
                    blocks[slot] = pool.allocate(1 + random.nextInt(1 << random.nextInt(8, 23)), streams[slot % 3]);
                }
                System.out.println("after " + millions + " million operations: " + residentKiB() / 1024 + " MiB");
            }
            for (long block : blocks) {
                pool.free(block);
            }
        }
        try (GpuPool pool = GpuPool.builder().simulated(80L << 30).build()) {
            long[] blocks = new long[1_000_000];
            long before = residentKiB();
            for (int live = 1; live <= blocks.length; live++) {
                blocks[live - 1] = pool.allocate(1024);
                if (live % 100_000 == 0) {
                    long bytes = (residentKiB() - before) * 1024;
                    System.out.println(live + " live blocks: " + bytes / live + " bytes each");
                }
            }
            for (long block : blocks) {
                pool.free(block);
            }
        }
    }

    private static long residentKiB() throws IOException {
        return Files.readAllLines(Path.of("/proc/self/status")).stream().filter(line -> line.startsWith("VmRSS:"))
                .mapToLong(line -> Long.parseLong(line.replaceAll("\\D", ""))).sum();
    }
}
