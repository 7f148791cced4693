package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuCtxSynchronize;
import static jcuda.driver.JCudaDriver.cuMemcpyDtoH;
import static jcuda.driver.JCudaDriver.cuMemsetD8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.AllocationStrategy;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.JCudaDriver;
import jcuda.runtime.JCuda;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;

/** After {@code cudaDeviceReset}, each call either works or says why not. Every case has a JVM of its own. */
@EnabledIf(Gpu.AVAILABLE)
class ResetTest {
    @Test
    void aPoolWorksOrThrowsAndANewOneWorks() throws Exception {
        List<Process> processes = new ArrayList<>();
        for (String pool : List.of(
                "POOL DEVICE", "POOL MANAGED", "POOL PINNED_HOST", "DRIVER_POOL DEVICE", "EAGER DEVICE")) {
            for (String first : List.of("pool", "engine")) {
                processes.add(Gpu.spawn(Reset.class, (pool + " " + first).split(" ")));
            }
        }
        awaitCleanExits(processes);
    }

    @Test
    void theIdleTimeoutMayRunOutDuringAReset() throws Exception {
        awaitCleanExits(List.of(Gpu.spawn(QuietReset.class, "20"), Gpu.spawn(QuietReset.class, "60")));
    }

    private static void awaitCleanExits(List<Process> processes) throws Exception {
        for (Process process : processes) {
            System.out.print(new String(process.getInputStream().readAllBytes()));
            process.waitFor();
        }
        assertThat(processes).extracting(Process::exitValue).containsOnly(0);
    }

    /** Argument: the idle timeout in milliseconds, which is less than a reset takes. */
    static final class QuietReset {
        private QuietReset() {}

        public static void main(String[] args) throws InterruptedException {
            JCuda.setExceptionsEnabled(true);
            JCudaDriver.setExceptionsEnabled(true);
            Reset.startContext();
            Duration timeout = Duration.ofMillis(Long.parseLong(args[0]));
            try (GpuPool pool = GpuPool.builder().idleTimeout(timeout).build()) {
                List<GpuStream> streams = List.of(GpuStream.DEFAULT, pool.register(Gpu.handle(Gpu.newStream())),
                        GpuStream.of(Gpu.handle(Gpu.newStream())));
                long[] blocks = streams.stream().mapToLong(stream -> pool.allocate(8 * MIB, stream)).toArray();
                for (int i = 0; i < blocks.length; i++) {
                    pool.free(blocks[i], streams.get(i));
                }
                long began = System.nanoTime();
                JCuda.cudaDeviceReset();
                long millis = (System.nanoTime() - began) / 1_000_000;
                // A timer that leaves the pool alone shows nothing to wait for.
                Thread.sleep(2 * timeout.toMillis());
                Reset.startContext();
                System.out.println("reset in " + millis + " ms, with an idle timeout of " + args[0] + " ms: "
                        + pool.stats().reservedBytes() + " bytes stayed");
            }
        }
    }

    /** Arguments: the strategy, the kind of memory, and whether the pool or the engine is first after the reset. */
    static final class Reset {
        private static final long[] SIZES = {4096, 8 * MIB};

        private final List<String> outcomes = new ArrayList<>();
        private final List<Long> handedOut = new ArrayList<>();
        private final GpuPool pool;
        private final long live;

        /** Leaves the pool with live, cached, fenced and waiting blocks. */
        private Reset(GpuPool pool) {
            GpuStream registered = pool.register(Gpu.handle(Gpu.newStream()));
            GpuStream raw = GpuStream.of(Gpu.handle(Gpu.newStream()));
            for (long size : SIZES) {
                long[] blocks = {
                    pool.allocate(size), pool.allocate(size, registered), pool.allocate(size, raw), pool.allocate(size),
                };
                pool.useOn(blocks[3], raw);
                pool.free(blocks[0]);
                pool.free(blocks[1], registered);
                pool.free(blocks[2], raw);
                pool.free(blocks[3]);
            }
            this.pool = pool;
            this.live = pool.allocate(4096);
            registered.close();
        }

        public static void main(String[] args) {
            JCuda.setExceptionsEnabled(true);
            JCudaDriver.setExceptionsEnabled(true);
            startContext();
            GpuPoolBuilder builder = GpuPool.builder()
                    .strategy(AllocationStrategy.valueOf(args[0])).memory(MemoryKind.valueOf(args[1]));
            Reset test = new Reset(builder.build());
            DeviceBuffer old = test.pool.buffer(8 * MIB);
            old.copyFrom(new byte[8 << 20]);
            JCuda.cudaDeviceReset();
            if (args[2].equals("pool")) {
                test.allocate(GpuStream.DEFAULT);
            }
            startContext();
            test.allocate(GpuStream.DEFAULT);
            test.allocate(GpuStream.of(Gpu.handle(Gpu.newStream())));
            test.handedOut.forEach(Reset::assertUsable);
            assertThatThrownBy(old::hostView).isInstanceOf(GpuDriverException.class).hasMessageContaining("reset");
            assertThatThrownBy(() -> old.copyFrom(new byte[8 << 20])).hasMessageContaining("reset");
            old.close();
            test.finish();
            System.out.println("reset, " + String.join(" ", args) + ": " + test.outcomes);
            try (GpuPool fresh = builder.build(); DeviceBuffer buffer = fresh.buffer(8 * MIB)) {
                buffer.copyFrom(new byte[8]);
                assertUsable(buffer.address());
            }
        }

        private static void startContext() {
            JCuda.cudaSetDevice(0);
            JCuda.cudaDeviceSynchronize();
        }

        private static void assertUsable(long address) {
            CUdeviceptr block = new CUdeviceptr().withByteOffset(address);
            byte[] back = new byte[4096];
            cuMemsetD8(block, (byte) 7, back.length);
            cuCtxSynchronize();
            cuMemcpyDtoH(Pointer.to(back), block, back.length);
            assertThat(back).containsOnly(7);
        }

        private void allocate(GpuStream stream) {
            for (long size : new long[] {SIZES[0], SIZES[1], 64 * MIB}) {
                attempt(() -> handedOut.add(pool.allocate(size, stream)));
            }
        }

        private void finish() {
            attempt(() -> pool.fill(live, (byte) 1));
            attempt(pool::trim);
            pool.free(live);
            handedOut.forEach(pool::free);
            pool.close();
            cuCtxSynchronize();
        }

        private void attempt(Runnable call) {
            try {
                call.run();
                outcomes.add("works");
            } catch (GpuDriverException e) {
                assertThat(e).hasMessageContaining("reset");
                outcomes.add("throws");
            }
        }
    }
}
