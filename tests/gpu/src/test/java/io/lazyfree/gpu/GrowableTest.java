package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuMemcpyDtoDAsync;
import static jcuda.driver.JCudaDriver.cuMemcpyDtoH;
import static jcuda.driver.JCudaDriver.cuStreamSynchronize;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.GrowableBuffer;
import io.lazyfree.PoolStats;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Stream;
import java.util.zip.CRC32;
import jcuda.Pointer;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;

@EnabledIf(Gpu.AVAILABLE)
class GrowableTest {
    /** The keys and the values of GPT-2's 12 layers, for a batch of 64 in half precision. */
    private static final int CACHES = 24;
    private static final long ROW = 64 * 768 * 2;
    private static final int TOKENS = 1024;

    private final Gpu gpu = Gpu.enter();
    private final CUstream on = gpu.stream();

    private interface Cache extends AutoCloseable {
        /** Makes room for more rows, keeps the earlier ones, and returns the address. */
        long extend(long bytes);

        @Override
        void close();
    }

    private record Decoding(long checksum, double reservedOverLive) {}

    private static Cache inPlace(GpuPool pool, GpuStream stream) {
        GrowableBuffer buffer = pool.growable(64L << 30, stream);
        return new Cache() {
            @Override
            public long extend(long bytes) {
                buffer.resize(bytes);
                return buffer.address();
            }

            @Override
            public void close() {
                buffer.close();
            }
        };
    }

    private Cache copying(GpuPool pool, GpuStream stream) {
        return new Cache() {
            private long address;
            private long size;

            @Override
            public long extend(long bytes) {
                long larger = pool.allocate(bytes, stream);
                if (size > 0) {
                    cuMemcpyDtoDAsync(Gpu.pointer(larger), Gpu.pointer(address), size, on);
                }
                close();
                address = larger;
                size = bytes;
                return address;
            }

            @Override
            public void close() {
                pool.free(address, stream);
            }
        };
    }

    /** Each step writes a row to every cache, and reads an earlier one. */
    private Decoding decode(boolean isInPlace) {
        try (GpuPool pool = GpuPool.onDevice(0); GpuStream stream = pool.register(Gpu.handle(on))) {
            List<Cache> caches = Stream.generate(() -> isInPlace ? inPlace(pool, stream) : copying(pool, stream))
                    .limit(CACHES).toList();
            long[] addresses = new long[CACHES];
            long start = System.nanoTime();
            for (long token = 0; token < TOKENS; token++) {
                for (int i = 0; i < CACHES; i++) {
                    addresses[i] = caches.get(i).extend((token + 1) * ROW);
                }
                gpu.run(on, rows(addresses, token, false));
                gpu.run(on, rows(addresses, token / 2, true));
            }
            cuStreamSynchronize(on);
            double millis = (System.nanoTime() - start) / 1e6;
            for (long token = 0; token < TOKENS; token++) {
                gpu.run(on, rows(addresses, token, true));
            }
            assertThat(gpu.wrongWords()).isZero();
            CRC32 checksum = new CRC32();
            byte[] bytes = new byte[(int) (TOKENS * ROW)];
            for (long address : addresses) {
                cuMemcpyDtoH(Pointer.to(bytes), Gpu.pointer(address), bytes.length);
                checksum.update(bytes);
            }
            PoolStats stats = pool.stats();
            double ratio = (double) stats.peakReservedBytes() / (CACHES * TOKENS * ROW);
            System.out.printf("decoding %s on %s: %.0f ms, reserved %.3f times the %d MiB live, %d driver calls%n",
                    isInPlace ? "in place" : "with copies", pool.device().name(), millis, ratio,
                    stats.liveBytes() / MIB, stats.driverCalls());
            caches.forEach(Cache::close);
            return new Decoding(checksum.getValue(), ratio);
        }
    }

    private static List<long[]> rows(long[] addresses, long token, boolean check) {
        List<long[]> jobs = new ArrayList<>();
        for (int i = 0; i < CACHES; i++) {
            long seed = token * CACHES + i;
            jobs.add(new long[] {addresses[i] + token * ROW, ROW / Long.BYTES, seed << 1 | (check ? 1 : 0)});
        }
        return jobs;
    }

    @Test
    void aDecodingLoopGivesWhatOneThatCopiesGives() {
        // Twice, so that neither way pays for warming up.
        for (int round = 0; round < 2; round++) {
            Decoding copied = decode(false);
            Decoding grown = decode(true);
            assertThat(grown.checksum()).isEqualTo(copied.checksum());
            assertThat(grown.reservedOverLive()).isLessThanOrEqualTo(1.05);
        }
    }

    @Test
    void growingWaitsForNoKernelAndShrinkingFollowsThem() {
        CUstream other = gpu.stream();
        try (GpuPool pool = GpuPool.builder().limit(64 * MIB).build();
                GpuStream stream = pool.register(Gpu.handle(on));
                GrowableBuffer buffer = pool.growable(1L << 40, stream)) {
            buffer.resize(8 * MIB);
            gpu.spin(on, 500_000);
            buffer.resize(60 * MIB);
            assertThat(gpu.isBusy(on)).isTrue();
            gpu.fill(on, buffer.address(), 60 * MIB, 1);
            gpu.check(on, buffer.address(), 60 * MIB, 1);
            buffer.resize(8 * MIB);

            long taken = pool.allocate(52 * MIB, GpuStream.of(Gpu.handle(other)));
            gpu.fill(other, taken, 52 * MIB, 2);
            gpu.spin(other, 20_000);
            gpu.check(other, taken, 52 * MIB, 2);
            gpu.check(on, buffer.address(), 8 * MIB, 1);
            assertThat(gpu.wrongWords()).isZero();
            pool.free(taken);
        }
    }

    @Test
    void kernelsAndCopiesCrossFromTheDeviceIntoTheOverflow() {
        byte[] written = new byte[(int) (48 * MIB)];
        byte[] read = new byte[written.length];
        new SplittableRandom(1).nextBytes(written);
        try (GpuPool pool = GpuPool.builder().limit(32 * MIB).overflow(256 * MIB).build();
                GrowableBuffer buffer = pool.growable(1L << 30)) {
            buffer.resize(written.length);
            assertThat(pool.stats().hostBytes()).isBetween(16 * MIB, 20 * MIB);
            gpu.fill(null, buffer.address(), written.length, 1);
            gpu.check(null, buffer.address(), written.length, 1);
            assertThat(gpu.wrongWords()).isZero();
            try (DeviceBuffer mixed = buffer.slice(0, written.length);
                    DeviceBuffer onHost = pool.buffer(written.length)) {
                mixed.fill((byte) 7).await();
                mixed.copyTo(read);
                assertThat(read[0] + read[read.length - 1]).isEqualTo(14);
                mixed.copyFrom(written);
                onHost.copyFrom(mixed).await();
                onHost.copyTo(read);
                assertThat(Arrays.mismatch(read, written)).isEqualTo(-1);
                cuMemcpyDtoH(Pointer.to(read), Gpu.pointer(mixed.address()), read.length);
                assertThat(Arrays.mismatch(read, written)).isEqualTo(-1);
            }
        }
    }
}
