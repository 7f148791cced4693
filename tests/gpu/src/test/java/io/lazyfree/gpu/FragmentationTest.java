package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;

@EnabledIf(Gpu.AVAILABLE)
class FragmentationTest {
    private static final long LIMIT = 1024 * MIB;

    private final Gpu gpu = Gpu.enter();
    private final GpuPool pool = GpuPool.builder().limit(LIMIT).initialSize(LIMIT / 4).build();

    @AfterEach
    void everyByteWasRight() {
        pool.close();
        assertThat(gpu.wrongWords()).isZero();
    }

    private void use(long bytes, GpuStream stream, CUstream on) {
        long address = pool.allocate(bytes, stream);
        gpu.fill(on, address, bytes, bytes);
        gpu.check(on, address, bytes, bytes);
        pool.free(address);
    }

    @Test
    void aPoolStartedAtAQuarterOfItsLimitServesTheWholeLimit() {
        use(LIMIT, GpuStream.DEFAULT, null);
    }

    @Test
    void everyOtherBlockIsRemappedIntoHalfTheLimitWhileAKernelStillReadsIt() {
        long size = 64 * MIB;
        long[] blocks = LongStream.range(0, LIMIT / size).map(i -> pool.allocate(size)).toArray();
        for (long block : blocks) {
            gpu.fill(null, block, size, block);
        }
        gpu.spin(null, 400_000);
        for (int i = 0; i < blocks.length; i += 2) {
            gpu.check(null, blocks[i], size, blocks[i]);
            pool.free(blocks[i]);
        }
        CUstream other = gpu.stream();
        use(LIMIT / 2, GpuStream.of(Gpu.handle(other)), other);
        assertThat(gpu.isBusy(null)).as("the host did not wait").isTrue();
        assertThat(pool.stats().remaps()).isOne();
        for (int i = 1; i < blocks.length; i += 2) {
            gpu.check(null, blocks[i], size, blocks[i]);
        }
    }

    @Test
    void shrinkingAndGrowingSizesHoldLittleMoreThanTheLargest() {
        LongStream.concat(LongStream.range(0, 50).map(k -> 400 - 3 * k), LongStream.range(0, 50).map(k -> 400 + 3 * k))
                .forEach(mebibytes -> use(mebibytes * MIB, GpuStream.DEFAULT, null));
        assertThat(pool.stats().peakReservedBytes()).isLessThanOrEqualTo(550 * MIB);
    }

    @Test
    void oneStreamCanHaveWhatAnIdleOneLeftBehind() {
        CUstream[] handles = {gpu.stream(), gpu.stream()};
        GpuStream[] streams = {pool.register(Gpu.handle(handles[0])), pool.register(Gpu.handle(handles[1]))};
        Random random = new Random(1);
        List<Long> live = new ArrayList<>();
        for (int step = 0; step < 400; step++) {
            long size = 8L * random.nextInt(1, 2 << 20 >> step % 3 * 4);
            live.add(pool.allocate(size, streams[step % 2]));
            gpu.fill(handles[step % 2], live.get(live.size() - 1), size, step);
            if (live.size() > 40) {
                pool.free(live.remove(random.nextInt(40)));
            }
        }
        live.forEach(pool::free);
        use(LIMIT, streams[1], handles[1]);
    }
}
