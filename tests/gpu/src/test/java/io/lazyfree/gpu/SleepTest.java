package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL;
import static jcuda.driver.JCudaDriver.cuGraphInstantiate;
import static jcuda.driver.JCudaDriver.cuGraphLaunch;
import static jcuda.driver.JCudaDriver.cuMemAllocHost;
import static jcuda.driver.JCudaDriver.cuMemFreeHost;
import static jcuda.driver.JCudaDriver.cuMemcpyDtoH;
import static jcuda.driver.JCudaDriver.cuMemcpyHtoD;
import static jcuda.driver.JCudaDriver.cuStreamBeginCapture;
import static jcuda.driver.JCudaDriver.cuStreamEndCapture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import jcuda.Pointer;
import jcuda.driver.CUgraph;
import jcuda.driver.CUgraphExec;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;

@EnabledIf(Gpu.AVAILABLE)
class SleepTest {
    private static final long GIB = 1024 * MIB;
    private static final long BLOCK = 256 * MIB;
    private static final int BLOCKS = 32;

    private final Gpu gpu = Gpu.enter();
    private final CUstream on = gpu.stream();

    /** Takes all of the device but 2 GiB, says how much that is, and keeps it until its input ends. */
    static final class Neighbour {
        public static void main(String[] args) throws IOException {
            try (GpuPool pool = GpuPool.builder().strategy(AllocationStrategy.EAGER).build()) {
                try (DeviceBuffer all = pool.buffer(pool.deviceFreeBytes() - 2 * GIB)) {
                    all.fill((byte) 0x5A).await();
                    System.out.println("took " + all.size());
                    System.in.readAllBytes();
                }
            }
        }
    }

    private static double millis(Runnable work) {
        long start = System.nanoTime();
        work.run();
        return (System.nanoTime() - start) / 1e6;
    }

    private static List<long[]> jobs(List<Long> blocks, long seed, boolean check) {
        List<long[]> jobs = new ArrayList<>();
        for (long block : blocks) {
            jobs.add(new long[] {block, BLOCK / Long.BYTES, seed + jobs.size() << 1 | (check ? 1 : 0)});
        }
        return jobs;
    }

    private static double pinnedCopyMillis(List<Long> blocks) {
        Pointer pinned = new Pointer();
        cuMemAllocHost(pinned, BLOCK);
        cuMemcpyHtoD(Gpu.pointer(blocks.get(0)), pinned, BLOCK);
        double millis = millis(() -> blocks.forEach(block -> cuMemcpyHtoD(Gpu.pointer(block), pinned, BLOCK)));
        cuMemFreeHost(pinned);
        return millis;
    }

    @Test
    void anotherProcessTakesTheMemoryAndAGraphFromBeforeIsRightAfterwards() throws IOException, InterruptedException {
        try (GpuPool pool = GpuPool.onDevice(0)) {
            List<Long> blocks = new ArrayList<>();
            while (blocks.size() < BLOCKS) {
                blocks.add(pool.allocate(BLOCK));
            }
            double copy = pinnedCopyMillis(blocks);
            cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_GLOBAL);
            gpu.run(on, jobs(blocks, 100, true));
            gpu.run(on, jobs(blocks, 200, false));
            CUgraph captured = new CUgraph();
            CUgraphExec graph = new CUgraphExec();
            cuStreamEndCapture(on, captured);
            cuGraphInstantiate(graph, captured, 0);
            long freeBefore = pool.deviceFreeBytes();
            // The sleep must wait for this.
            gpu.spin(on, 20_000);
            gpu.run(on, jobs(blocks, 100, false));

            double sleep = millis(pool::sleep);
            assertThat(pool.stats().reservedBytes()).isZero();
            Process neighbour = Gpu.spawn(Neighbour.class);
            try {
                String taken = neighbour.inputReader().lines().filter(line -> line.startsWith("took "))
                        .findFirst().orElseThrow();
                assertThat(Long.parseLong(taken.substring("took ".length()))).isGreaterThan(freeBefore);
                assertThatThrownBy(pool::wake).isInstanceOf(GpuOutOfMemoryException.class)
                        .hasMessageContaining("waking");
                gpu.run(on, jobs(blocks, 100, true));
                assertThat(gpu.wrongWords()).isZero();
            } finally {
                neighbour.getOutputStream().close();
            }
            assertThat(neighbour.waitFor()).isZero();
            double wake = millis(pool::wake);
            assertThat(pool.stats().reservedBytes()).isGreaterThanOrEqualTo(BLOCKS * BLOCK);
            cuGraphLaunch(graph, on);
            gpu.run(on, jobs(blocks, 200, true));
            assertThat(gpu.wrongWords()).isZero();

            double secondSleep = millis(pool::sleep);
            double secondWake = millis(pool::wake);
            gpu.run(on, jobs(blocks, 200, true));
            assertThat(gpu.wrongWords()).isZero();
            System.out.printf("8 GiB on %s: sleep %.0f and %.0f ms, wake %.0f and %.0f ms, a pinned copy %.0f ms%n",
                    pool.device().name(), sleep, secondSleep, wake, secondWake, copy);
            blocks.forEach(pool::free);
        }
    }

    @Test
    void aSleepingPoolServesCopiesAndNewBlocks() {
        long[] read = new long[3];
        try (GpuPool pool = GpuPool.onDevice(0); DeviceBuffer old = pool.buffer(24)) {
            old.copyFrom(new long[] {1, 2, 3});
            pool.sleep();
            try (DeviceBuffer fresh = pool.buffer(8 * MIB)) {
                gpu.fill(null, fresh.address(), fresh.size(), 1);
                old.copyTo(read);
                assertThat(read).containsExactly(1, 2, 3);
                old.copyFrom(new long[] {4, 5, 6});
                cuMemcpyHtoD(Gpu.pointer(old.address()), Pointer.to(new long[] {7}), Long.BYTES);
                cuMemcpyDtoH(Pointer.to(read), Gpu.pointer(old.address()), old.size());
                assertThat(read).containsExactly(7, 5, 6);
                pool.wake();
                gpu.check(null, fresh.address(), fresh.size(), 1);
                assertThat(gpu.wrongWords()).isZero();
            }
            old.copyTo(read);
            assertThat(read).containsExactly(7, 5, 6);
        }
    }
}
