package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.JCudaDriver.cuStreamDestroy;
import static jcuda.driver.JCudaDriver.cuStreamSynchronize;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.GpuStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;
import jcuda.driver.CUstream;
import jcuda.driver.JCudaDriver;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Memory follows live bytes, however many streams pass it round while their kernels lag. */
@EnabledIf(Gpu.AVAILABLE)
@ParameterizedClass(name = "registered: {0}")
@ValueSource(booleans = {true, false})
class ManyStreamsTest {
    private static final long GIB = 1024 * MIB;

    private final Gpu gpu = Gpu.enter();
    private final Random random = new Random(1);
    private final List<CUstream> created = new ArrayList<>();
    private final boolean registered;
    private GpuPool pool;

    private record TestStream(CUstream handle, GpuStream inPool) {}

    ManyStreamsTest(boolean registered) {
        this.registered = registered;
    }

    @AfterEach
    void everyWordWasRight() {
        pool.close();
        created.forEach(JCudaDriver::cuStreamDestroy);
        assertThat(gpu.wrongWords()).isZero();
    }

    private TestStream newStream() {
        CUstream handle = gpu.stream();
        long raw = Gpu.handle(handle);
        return new TestStream(handle, registered ? pool.register(raw) : GpuStream.of(raw));
    }

    private List<TestStream> open(GpuPoolBuilder builder, int streams) {
        pool = builder.build();
        List<TestStream> opened = Stream.generate(this::newStream).limit(streams).toList();
        opened.forEach(stream -> created.add(stream.handle()));
        return opened;
    }

    /** The check comes late, so that a next owner who did not wait would have overwritten the words. */
    private void use(TestStream stream, long address, long bytes) {
        long seed = random.nextInt(Integer.MAX_VALUE);
        gpu.fill(stream.handle(), address, bytes, seed);
        gpu.spin(stream.handle(), random.nextInt(200));
        gpu.check(stream.handle(), address, bytes, seed);
    }

    @ParameterizedTest
    @ValueSource(ints = {8, 32, 64})
    void aLargeBlockOnEveryStreamInTurnStaysWithinTheBound(int streams) {
        List<TestStream> opened = open(GpuPool.builder(), streams);
        for (int round = 0; round < 300; round++) {
            TestStream stream = opened.get(random.nextInt(streams));
            long block = pool.allocate(GIB, stream.inPool());
            use(stream, block, MIB);
            use(stream, block + GIB - MIB, MIB);
            pool.free(block, stream.inPool());
        }
        assertThat(pool.stats().peakReservedBytes()).isLessThanOrEqualTo(3 * GIB);
        assertThat(pool.stats().peakLiveBytes()).isBetween(GIB, GIB * 9 / 8);
    }

    @Test
    void kernelsOverlapAlthoughNoTwoOfTheirBlocksAreLiveAtOnce() {
        List<TestStream> opened = open(GpuPool.builder(), 4);
        TestStream slow = opened.get(0);
        long held = pool.allocate(64 * MIB, slow.inPool());
        gpu.spin(slow.handle(), 500_000);
        use(slow, held, MIB);
        pool.free(held, slow.inPool());
        for (int round = 0; round < 60; round++) {
            TestStream stream = opened.get(1 + round % 3);
            long bytes = random.nextLong(1, 64) * MIB;
            long block = pool.allocate(bytes, stream.inPool());
            use(stream, block, MIB);
            pool.free(block, stream.inPool());
        }
        opened.stream().skip(1).map(TestStream::handle).forEach(JCudaDriver::cuStreamSynchronize);
        assertThat(gpu.isBusy(slow.handle())).as("no stream has waited for the slow one").isTrue();
    }

    @Test
    void aStreamReusesWhatAnotherHasFinishedWith() {
        List<TestStream> opened = open(GpuPool.builder(), 8);
        for (int round = 0; round < 100; round++) {
            TestStream stream = opened.get(round % 8);
            long block = pool.allocate(GIB, stream.inPool());
            use(stream, block, MIB);
            pool.free(block, stream.inPool());
            cuStreamSynchronize(stream.handle());
        }
        assertThat(pool.stats().peakReservedBytes()).isEqualTo(GIB);
    }

    @Test
    void aThousandStreamsSharePagesForTheirSmallBlocks() {
        List<TestStream> opened = open(GpuPool.builder().limit(64 * MIB), 1024);
        long[] blocks = opened.stream().mapToLong(stream -> pool.allocate(256, stream.inPool())).toArray();
        for (int i = 0; i < blocks.length; i++) {
            use(opened.get(i), blocks[i], 256);
            pool.free(blocks[i], opened.get(i).inPool());
        }
        TestStream last = opened.get(0);
        use(last, pool.allocate(64 * MIB, last.inPool()), 64 * MIB);
    }

    @Test
    void blocksOfEverySizePassBetweenStreamsInAFullPool() {
        List<TestStream> opened = open(GpuPool.builder().limit(16 * MIB), 48);
        for (int round = 0; round < 2000; round++) {
            TestStream stream = opened.get(random.nextInt(opened.size()));
            long bytes = Long.BYTES * random.nextLong(1, 1L << random.nextInt(5, 22));
            long block = pool.allocate(bytes, stream.inPool());
            use(stream, block, bytes);
            pool.free(block, stream.inPool());
        }
    }

    @Test
    void streamsThatAreDestroyedWithWorkPendingLeaveNothingBehind() {
        open(GpuPool.builder().limit(64 * MIB), 0);
        for (int request = 0; request < 1000; request++) {
            TestStream stream = newStream();
            long bytes = request % 2 == 0 ? 4096 : 4 * MIB;
            long block = pool.allocate(bytes, stream.inPool());
            use(stream, block, bytes);
            pool.free(block, stream.inPool());
            stream.inPool().close();
            cuStreamDestroy(stream.handle());
        }
        pool.trim();
        assertThat(pool.stats().reservedBytes()).isZero();
    }

    @Test
    void blocksThatWaitForASlowReaderComeBack() {
        List<TestStream> opened = open(GpuPool.builder().limit(64 * MIB), 2);
        TestStream writer = opened.get(0);
        TestStream reader = opened.get(1);
        for (int round = 0; round < 2000; round++) {
            long block = pool.allocate(MIB / 4, writer.inPool());
            gpu.fill(writer.handle(), block, MIB / 4, round);
            cuStreamSynchronize(writer.handle());
            pool.useOn(block, reader.inPool());
            gpu.spin(reader.handle(), round % 50 == 0 ? 2000 : 0);
            gpu.check(reader.handle(), block, MIB / 4, round);
            pool.free(block, writer.inPool());
        }
        assertThat(pool.stats().outOfMemoryErrors()).isZero();
    }

    @Test
    void pagesBeyondTheIdleCapGoOnlyAfterTheirKernels() {
        List<TestStream> opened = open(GpuPool.builder().maxIdle(16 * MIB), 8);
        long[] blocks = new long[200];
        for (int i = 0; i < blocks.length; i++) {
            blocks[i] = pool.allocate(i % 2 == 0 ? 256 : 900 << 10, opened.get(i / 25).inPool());
        }
        for (int first : new int[] {1, 0}) {
            for (int i = first; i < blocks.length; i += 2) {
                use(opened.get(i / 25), blocks[i], pool.sizeOf(blocks[i]));
                pool.free(blocks[i], opened.get(i / 25).inPool());
            }
        }
        assertThat(pool.stats().reservedBytes()).isLessThanOrEqualTo(16 * MIB);
    }
}
