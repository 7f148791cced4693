package io.lazyfree.pytorch;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuStream;
import io.lazyfree.SpillHandler;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What holds for tensors in every generation of libtorch. */
abstract class TensorContract extends Installed {
    @Test
    void aTensorIsATaggedBlockOfThePool() {
        long tensor = StandIn.allocate(1000);
        assertThat(pool.sizeOf(StandIn.address(tensor))).isEqualTo(1000);
        assertThat(pool.liveByTag()).singleElement().asString().contains("PyTorch");
        StandIn.free(tensor);
        assertThat(pool.stats().liveBytes()).isZero();
        assertThat(StandIn.temporary(0)).isZero();
    }

    @Test
    void theOtherMethodsAreStillLibtorchs() {
        assertThat(StandIn.name()).isEqualTo("pluggable");
        assertThat(StandIn.servesAnyDeviceCode()).isTrue();
    }

    @Test
    void rawBlocksGoBackEitherWay() {
        long first = StandIn.rawAllocate(100);
        long second = StandIn.rawAllocateOn(200, 3);
        assertThat(pool.stats().liveBytes()).isEqualTo(300);
        StandIn.callRawDeleter(first);
        StandIn.rawDelete(second);
        StandIn.rawDelete(0);
        assertThatThrownBy(() -> StandIn.rawDelete(second)).hasMessageContaining("libtorch has no block at 0x");
    }

    @Test
    void eachGpuHasItsOwnPool() {
        StandIn.select(2, 0);
        long tensor = StandIn.allocate(512);
        assertThat(StandIn.device(tensor)).isEqualTo(2);
        assertThat(third.stats().liveBytes()).isEqualTo(512);
        for (int without : new int[] {1, 3}) {
            StandIn.select(without, 0);
            assertThatThrownBy(() -> StandIn.allocate(1)).hasMessageContaining("no pool for GPU " + without);
        }
        StandIn.select(0, 0);
        assertThatThrownBy(() -> StandIn.recordStream(tensor, 1)).hasMessageContaining("on a tensor of GPU 2");
        StandIn.free(tensor);
    }

    @Test
    void libtorchsOwnFailuresPassThrough() {
        StandIn.select(-2, 0);
        assertThatThrownBy(() -> StandIn.allocate(1)).hasMessage("no such device at the stand-in");
        StandIn.select(-1, 0);
        assertThatThrownBy(() -> StandIn.allocate(1)).hasMessageContaining("CUDA error 100");
    }

    @Test
    void runningOutThrowsLibtorchsErrorWithTheReport() {
        long tensor = StandIn.allocate(60 * MIB);
        long failures = pool.stats().failures();
        assertThatThrownBy(() -> StandIn.allocate(60 * MIB)).isInstanceOf(StandIn.OutOfMemory.class)
                .hasMessageStartingWith("CUDA out of memory.").hasMessageContainingAll("limit", "PyTorch");
        assertThat(pool.stats().failures()).isEqualTo(failures + 1);
        assertThatThrownBy(() -> StandIn.allocate(-1)).hasMessageContaining("lazyfree");
        StandIn.free(tensor);
        assertThat(StandIn.temporary(60 * MIB)).isNotZero();
    }

    @Test
    void javaTakesWhatLibtorchFreedUnderOneLimit() {
        StandIn.select(0, 1);
        StandIn.temporary(70 * MIB);
        pool.free(pool.allocate(70 * MIB));
        assertThat(StandIn.temporary(70 * MIB)).isNotZero();
    }

    @Test
    void aSpillStoreMakesRoom(@TempDir Path directory) {
        try (SpillStore store = SpillStore.create(pool, 0, directory)) {
            DeviceBuffer buffer = pool.buffer(8 * MIB);
            buffer.copyFrom(new int[] {42});
            Spillable table = store.add(buffer);
            StandIn.temporary(96 * MIB);
            assertThat(store.diskBytes()).isEqualTo(8 * MIB);
            int[] back = new int[1];
            try (DeviceBuffer again = table.acquire()) {
                again.copyTo(back);
            }
            assertThat(back).containsExactly(42);
        }
    }

    @Test
    void aSpillHandlerMayFreeTensors() {
        long[] spare = {StandIn.allocate(70 * MIB)};
        SpillHandler handler = needed -> {
            StandIn.free(spare[0]);
            spare[0] = 0;
            return true;
        };
        pool.addSpillHandler(handler);
        StandIn.temporary(70 * MIB);
        pool.removeSpillHandler(handler);
        assertThat(spare[0]).isZero();
    }

    @Test
    void aTensorThatAnotherStreamUsedIsNotReusedAtOnce() {
        assertThat(StandIn.temporary(4096)).isEqualTo(StandIn.temporary(4096));
        for (long stream : new long[] {5, 0x7000}) {
            long tensor = StandIn.allocate(4096);
            long address = StandIn.address(tensor);
            StandIn.recordStream(tensor, stream);
            StandIn.free(tensor);
            assertThat(StandIn.temporary(4096)).isNotEqualTo(address);
        }
    }

    @Test
    void recordingAStreamOnLentMemoryDoesNothing() {
        long tensor = StandIn.lend(0x1234);
        long before = pool.stats().driverCalls();
        StandIn.recordStream(tensor, 1);
        StandIn.free(tensor);
        assertThat(pool.stats().driverCalls()).isEqualTo(before);
    }

    @Test
    void onlyLibtorchsOwnStreamsAreRegistered() {
        StandIn.select(0, 7);
        StandIn.temporary(1);
        assertThatThrownBy(() -> pool.register(7 << 12)).hasMessageContaining("already registered");
        StandIn.select(0, 0x8000);
        StandIn.temporary(1);
        pool.register(0x8000).close();
    }

    @Test
    void aStreamThatJavaRegisteredCanBeUsed() {
        try (GpuStream stream = pool.register(9 << 12)) {
            StandIn.select(0, 9);
            long address = StandIn.temporary(4096);
            assertThat(pool.allocate(4096, stream)).isEqualTo(address);
            pool.free(address);
        }
    }

    @Test
    void aWorkspaceOfTheLargestBlockFitsUnderTheLimit() {
        long tensor = StandIn.allocate(61 * MIB);
        StandIn.temporary(10 * MIB);
        long shortages = pool.stats().outOfMemoryErrors();
        assertThat(StandIn.largestBlock()).isEqualTo(38 * MIB);
        StandIn.temporary(StandIn.largestBlock());
        assertThat(pool.stats().outOfMemoryErrors()).isEqualTo(shortages);
        StandIn.free(tensor);
    }

    @Test
    void onlyGpusWithoutPeerAccessGetThePeerCopy() {
        assertThat(StandIn.copy(2, 0, false)).isEqualTo(2020);
        assertThat(StandIn.copy(0, 2, false)).isEqualTo(2002);
        assertThat(StandIn.copy(2, 0, true)).isEqualTo(1000);
        assertThat(StandIn.copy(2, 2, false)).isEqualTo(1000);
    }

    @Test
    void threadsNeverShareABlock() {
        Set<Long> live = ConcurrentHashMap.newKeySet();
        IntStream.range(0, 20_000).parallel().forEach(round -> {
            StandIn.select(0, round % 3 == 0 ? 0 : 11 + round % 2 * 2);
            long tensor = StandIn.allocate(1 + round);
            assertThat(live.add(StandIn.address(tensor))).isTrue();
            StandIn.recordStream(tensor, 11);
            live.remove(StandIn.address(tensor));
            StandIn.free(tensor);
        });
    }
}
