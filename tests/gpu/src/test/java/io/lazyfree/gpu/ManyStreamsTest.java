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

    private record Lane(CUstream handle, GpuStream stream) {}

    ManyStreamsTest(boolean registered) {
        this.registered = registered;
    }

    @AfterEach
    void everyWordWasRight() {
        pool.close();
        created.forEach(JCudaDriver::cuStreamDestroy);
        assertThat(gpu.wrongWords()).isZero();
    }

    private Lane lane() {
        CUstream handle = gpu.stream();
        return new Lane(handle, registered ? pool.register(Gpu.handle(handle)) : GpuStream.of(Gpu.handle(handle)));
    }

    private List<Lane> open(GpuPoolBuilder builder, int streams) {
        pool = builder.build();
        List<Lane> lanes = Stream.generate(this::lane).limit(streams).toList();
        lanes.forEach(lane -> created.add(lane.handle()));
        return lanes;
    }

    /** The check comes late, so that a next owner who did not wait would have overwritten the words. */
    private void use(Lane lane, long address, long bytes) {
        long seed = random.nextInt(Integer.MAX_VALUE);
        gpu.fill(lane.handle(), address, bytes, seed);
        gpu.spin(lane.handle(), random.nextInt(200));
        gpu.check(lane.handle(), address, bytes, seed);
    }

    @ParameterizedTest
    @ValueSource(ints = {8, 32, 64})
    void aLargeBlockOnEveryStreamInTurnStaysWithinTheBound(int streams) {
        List<Lane> lanes = open(GpuPool.builder(), streams);
        for (int round = 0; round < 300; round++) {
            Lane lane = lanes.get(random.nextInt(streams));
            long block = pool.allocate(GIB, lane.stream());
            use(lane, block, MIB);
            use(lane, block + GIB - MIB, MIB);
            pool.free(block, lane.stream());
        }
        assertThat(pool.stats().peakReservedBytes()).isLessThanOrEqualTo(3 * GIB);
        assertThat(pool.stats().peakLiveBytes()).isBetween(GIB, GIB * 9 / 8);
    }

    @Test
    void kernelsOverlapAlthoughNoTwoOfTheirBlocksAreLiveAtOnce() {
        List<Lane> lanes = open(GpuPool.builder(), 4);
        Lane slow = lanes.get(0);
        long held = pool.allocate(64 * MIB, slow.stream());
        gpu.spin(slow.handle(), 500_000);
        use(slow, held, MIB);
        pool.free(held, slow.stream());
        for (int round = 0; round < 60; round++) {
            Lane lane = lanes.get(1 + round % 3);
            long bytes = random.nextLong(1, 64) * MIB;
            long block = pool.allocate(bytes, lane.stream());
            use(lane, block, MIB);
            pool.free(block, lane.stream());
        }
        lanes.stream().skip(1).map(Lane::handle).forEach(JCudaDriver::cuStreamSynchronize);
        assertThat(gpu.isBusy(slow.handle())).as("no stream has waited for the slow one").isTrue();
    }

    @Test
    void aStreamReusesWhatAnotherHasFinishedWith() {
        List<Lane> lanes = open(GpuPool.builder(), 8);
        for (int round = 0; round < 100; round++) {
            Lane lane = lanes.get(round % 8);
            long block = pool.allocate(GIB, lane.stream());
            use(lane, block, MIB);
            pool.free(block, lane.stream());
            cuStreamSynchronize(lane.handle());
        }
        assertThat(pool.stats().peakReservedBytes()).isEqualTo(GIB);
    }

    @Test
    void aThousandStreamsSharePagesForTheirSmallBlocks() {
        List<Lane> lanes = open(GpuPool.builder().limit(64 * MIB), 1024);
        long[] blocks = lanes.stream().mapToLong(lane -> pool.allocate(256, lane.stream())).toArray();
        for (int i = 0; i < blocks.length; i++) {
            use(lanes.get(i), blocks[i], 256);
            pool.free(blocks[i], lanes.get(i).stream());
        }
        Lane last = lanes.get(0);
        use(last, pool.allocate(64 * MIB, last.stream()), 64 * MIB);
    }

    @Test
    void blocksOfEverySizePassBetweenStreamsInAFullPool() {
        List<Lane> lanes = open(GpuPool.builder().limit(16 * MIB), 48);
        for (int round = 0; round < 2000; round++) {
            Lane lane = lanes.get(random.nextInt(lanes.size()));
            long bytes = Long.BYTES * random.nextLong(1, 1L << random.nextInt(5, 22));
            long block = pool.allocate(bytes, lane.stream());
            use(lane, block, bytes);
            pool.free(block, lane.stream());
        }
    }

    @Test
    void streamsThatAreDestroyedWithWorkPendingLeaveNothingBehind() {
        open(GpuPool.builder().limit(64 * MIB), 0);
        for (int request = 0; request < 1000; request++) {
            Lane lane = lane();
            long bytes = request % 2 == 0 ? 4096 : 4 * MIB;
            long block = pool.allocate(bytes, lane.stream());
            use(lane, block, bytes);
            pool.free(block, lane.stream());
            lane.stream().close();
            cuStreamDestroy(lane.handle());
        }
        pool.trim();
        assertThat(pool.stats().reservedBytes()).isZero();
    }

    @Test
    void blocksThatWaitForASlowReaderComeBack() {
        List<Lane> lanes = open(GpuPool.builder().limit(64 * MIB), 2);
        Lane writer = lanes.get(0);
        Lane reader = lanes.get(1);
        for (int round = 0; round < 2000; round++) {
            long block = pool.allocate(MIB / 4, writer.stream());
            gpu.fill(writer.handle(), block, MIB / 4, round);
            cuStreamSynchronize(writer.handle());
            pool.useOn(block, reader.stream());
            gpu.spin(reader.handle(), round % 50 == 0 ? 2000 : 0);
            gpu.check(reader.handle(), block, MIB / 4, round);
            pool.free(block, writer.stream());
        }
        assertThat(pool.stats().outOfMemoryErrors()).isZero();
    }

    @Test
    void pagesBeyondTheIdleCapGoOnlyAfterTheirKernels() {
        List<Lane> lanes = open(GpuPool.builder().maxIdle(16 * MIB), 8);
        long[] blocks = new long[200];
        for (int i = 0; i < blocks.length; i++) {
            blocks[i] = pool.allocate(i % 2 == 0 ? 256 : 900 << 10, lanes.get(i / 25).stream());
        }
        for (int first : new int[] {1, 0}) {
            for (int i = first; i < blocks.length; i += 2) {
                use(lanes.get(i / 25), blocks[i], pool.sizeOf(blocks[i]));
                pool.free(blocks[i], lanes.get(i / 25).stream());
            }
        }
        assertThat(pool.stats().reservedBytes()).isLessThanOrEqualTo(16 * MIB);
    }
}
