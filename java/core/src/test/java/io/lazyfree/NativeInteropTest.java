package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

class NativeInteropTest {
    private static final long MIB = 1 << 20;
    private static final long STREAM = 0x1000;

    private static Path clientDirectory;

    @BeforeAll
    static void loadClient() throws IOException, InterruptedException {
        clientDirectory = NativeClient.load();
    }

    private static GpuPool pool() {
        return GpuPool.builder().simulated(1024 * MIB).limit(8 * MIB).build();
    }

    @Test
    void theClientUsesAnotherCopyOfTheLibrary() throws IOException {
        pool().close();
        assertThat(Files.readAllLines(Path.of("/proc/self/maps")))
                .filteredOn(line -> line.contains(" r-xp ") && line.contains("/liblazyfree.so"))
                .anyMatch(line -> line.contains(clientDirectory.toString()))
                .anyMatch(line -> !line.contains(clientDirectory.toString()));
    }

    @Test
    void eitherSideFreesWhatTheOtherAllocated() {
        try (GpuPool pool = pool()) {
            long pointer = NativeInterop.poolPointer(pool);
            long theirs = NativeClient.allocate(pointer, 3000);
            long mine = pool.allocate(500);
            assertThat(pool.liveByTag()).contains(new TagUsage("native code", 3000, 1));
            assertThat(NativeClient.liveBytes(pointer)).isEqualTo(3500);
            pool.free(theirs);
            assertThat(NativeClient.free(pointer, mine)).isZero();
            assertThat(pool.stats().liveBytes()).isZero();
            assertThat(NativeInterop.poolPointer(pool)).isEqualTo(pointer);
        }
    }

    @Test
    void theClientSharesTheLimitAndSeesJavasTags() {
        try (GpuPool pool = pool()) {
            long block = pool.allocate(6 * MIB, AllocationTag.of("weights"));
            assertThat(NativeClient.allocate(NativeInterop.poolPointer(pool), 4 * MIB))
                    .isEqualTo(-NativeClient.OUT_OF_MEMORY);
            assertThat(NativeClient.lastError()).contains("limit reached", "weights");
            pool.free(block);
        }
    }

    @Test
    void onlyJavaClosesItsPool() {
        try (GpuPool pool = pool()) {
            assertThat(NativeClient.close(NativeInterop.poolPointer(pool))).isEqualTo(NativeClient.INVALID_STATE);
            assertThat(NativeClient.lastError()).contains("borrowed from Java");
            pool.free(pool.allocate(1));
        }
    }

    @Test
    void theHandlerDrawsFromThePoolAndOutlastsIt() {
        GpuPool pool = pool();
        long pointer = NativeInterop.poolPointer(pool);
        long handler = NativeInterop.handlerPointer(pool);
        assertThat(NativeClient.deviceFree(handler, NativeClient.deviceAlloc(handler, 1, STREAM), 1, STREAM)).isZero();
        long block = NativeClient.deviceAlloc(handler, MIB, STREAM);
        assertThat(pool.sizeOf(block)).isEqualTo(MIB);
        assertThat(pool.stats().frees()).isOne();

        pool.close();
        assertThat(NativeClient.deviceAlloc(handler, MIB, STREAM)).isEqualTo(-NativeClient.CLOSED);
        assertThat(NativeClient.deviceFree(handler, block, MIB, STREAM)).isZero();
        assertThat(NativeClient.liveBytes(pointer)).isEqualTo(-NativeClient.CLOSED);
        assertThatIllegalStateException().isThrownBy(() -> NativeInterop.handlerPointer(pool));
    }

    @Test
    @Timeout(120)
    void theHandlerOutlastsACollectedPool() {
        long handler = NativeInterop.handlerPointer(pool());
        awaitCollection(handler);
        assertThat(NativeClient.deviceAlloc(handler, MIB, 0)).isEqualTo(-NativeClient.CLOSED);
        assertThat(NativeClient.deviceFree(handler, 0x100, MIB, 0)).isZero();
    }

    @Test
    @Timeout(120)
    void aBlockOutlastsACollectedPool() {
        GpuPool[] pool = {pool()};
        long handler = NativeInterop.handlerPointer(pool[0]);
        long block = NativeClient.deviceAlloc(handler, MIB, 0);
        assertThat(pool[0].sizeOf(block)).isEqualTo(MIB);
        pool[0] = null;
        awaitCollection(handler);
        assertThat(NativeClient.deviceFree(handler, block, MIB, 0)).isZero();
        // Only a pool that still has its memory can tell a double free.
        assertThat(NativeClient.deviceFree(handler, block, MIB, 0)).isNotZero();
    }

    @Test
    @Timeout(120)
    void aPoolWithSpillHandlersIsCollectedToo() {
        GpuPool[] pool = {pool()};
        long handler = NativeInterop.handlerPointer(pool[0]);
        long pointer = NativeInterop.poolPointer(pool[0]);
        assertThat(NativeClient.addHandler(pointer)).isZero();
        long block = pool[0].allocate(8 * MIB);
        pool[0].addSpillHandler(freeing(pool[0], block));
        assertThat(NativeClient.allocateOnANewThread(pointer, MIB)).isPositive();
        pool[0] = null;
        awaitCollection(handler);
        assertThat(NativeClient.removeHandler(pointer)).isZero();
    }

    private static SpillHandler freeing(GpuPool pool, long block) {
        return needed -> {
            pool.free(block);
            return true;
        };
    }

    @Test
    void aScopeFromCHoldsTheBlocksOfAStreamThatJavaRegistered() {
        try (GpuPool pool = pool(); GpuStream stream = pool.register(STREAM)) {
            long pointer = NativeInterop.poolPointer(pool);
            long scope = NativeClient.beginCapture(pointer, STREAM);
            pool.free(pool.allocate(6 * MIB, stream));
            assertThat(NativeClient.allocate(pointer, 6 * MIB)).isEqualTo(-NativeClient.OUT_OF_MEMORY);
            assertThat(NativeClient.releaseCapture(pointer, scope)).isZero();
            pool.free(pool.allocate(6 * MIB));
        }
    }

    private static void awaitCollection(long handler) {
        collectGarbageUntil(() -> NativeClient.deviceAlloc(handler, 0, 0) == -NativeClient.CLOSED);
    }

    @Test
    void theDefaultHandlerNeedsARealGpu() {
        assertThatThrownBy(() -> NativeInterop.defaultHandlerPointer(1000)).isInstanceOf(GpuDriverException.class);
        assertThatIllegalArgumentException().isThrownBy(() -> NativeInterop.defaultHandlerPointer(-1))
                .withMessageContaining("negative");
    }

    @Test
    void theDefaultHandlerAllocatesOnTheGpu() {
        assumeTrue(Gpus.whyUnavailable().isEmpty(), "no GPU");
        long handler = NativeInterop.defaultHandlerPointer(0);
        long block = NativeClient.deviceAlloc(handler, MIB, 0);
        assertThat(block).isPositive();
        assertThat(NativeClient.deviceFree(handler, block, MIB, 0)).isZero();
        assertThat(NativeInterop.defaultHandlerPointer(0)).isEqualTo(handler);
    }
}
