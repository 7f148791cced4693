package io.lazyfree.pytorch;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongSupplier;
import org.junit.jupiter.api.Test;

class GraphTest extends Installed {
    private static final long ORIGIN = 1;
    private static final long SIDE = 3;
    private static final long GARBAGE = 999;
    private static final long GRAPHS = 77;
    private static final long CAPTURE = 5;

    @Override
    String generation() {
        return "newer";
    }

    /** The pool is on the stand-in driver, so that it sees the same captures as the adapter. */
    @Override
    GpuPoolBuilder builder() {
        return GpuPool.builder();
    }

    private static void begin(long graphPool) {
        StandIn.select(0, ORIGIN);
        StandIn.announceBegin(graphPool);
        StandIn.joinCapture(ORIGIN, CAPTURE);
    }

    private static void end(long graphPool) {
        StandIn.leaveCapture(CAPTURE);
        StandIn.announceEnd(graphPool);
    }

    private static long onAnotherThread(long stream, LongSupplier work) {
        return CompletableFuture.supplyAsync(() -> {
            StandIn.select(0, stream);
            return work.getAsLong();
        }).join();
    }

    /** The addresses that Java gets by taking all that the limit allows, in blocks of 4 MiB. */
    private List<Long> everythingElse() {
        List<Long> blocks = new ArrayList<>();
        assertThatThrownBy(() -> {
            while (true) {
                blocks.add(pool.allocate(4 * MIB));
            }
        }).hasMessageContaining("limit");
        blocks.forEach(pool::free);
        return blocks;
    }

    private void assertHeldUntilDestroyed(long graphPool, long... addresses) {
        StandIn.emptyCache();
        List<Long> others = everythingElse();
        assertThat(others).hasSize(25 - addresses.length);
        for (long address : addresses) {
            assertThat(others).noneMatch(other -> Math.abs(other - address) < 4 * MIB);
        }
        StandIn.destroyGraph(graphPool);
        assertThat(everythingElse()).hasSize(25);
    }

    @Test
    void aGraphKeepsItsTemporariesAndItsFreedOutputs() {
        begin(GRAPHS);
        long output = StandIn.allocate(4 * MIB);
        long[] addresses = {StandIn.address(output), StandIn.temporary(4 * MIB)};
        end(GRAPHS);
        StandIn.free(output);
        assertHeldUntilDestroyed(GRAPHS, addresses);
    }

    @Test
    void aCaptureReusesWhatItFreesOnTheSameStreamOnly() {
        begin(GRAPHS);
        long first = StandIn.temporary(4 * MIB);
        for (int round = 0; round < 100; round++) {
            assertThat(StandIn.temporary(4 * MIB - round * 1000)).isEqualTo(first);
        }
        StandIn.joinCapture(SIDE, CAPTURE);
        long second = onAnotherThread(SIDE, () -> StandIn.temporary(4 * MIB));
        assertThat(second).isNotEqualTo(first);
        assertThat(onAnotherThread(SIDE, () -> StandIn.temporary(4 * MIB))).isEqualTo(second);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, first, second);
    }

    @Test
    void aBlockThatTwoStreamsUsedIsNotReusedInTheCapture() {
        begin(GRAPHS);
        StandIn.joinCapture(SIDE, CAPTURE);
        long tensor = StandIn.allocate(4 * MIB);
        long first = StandIn.address(tensor);
        StandIn.recordStream(tensor, SIDE);
        StandIn.free(tensor);
        long second = StandIn.temporary(4 * MIB);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, first, second);
    }

    @Test
    void olderTensorsThatACaptureFreesOrRecordsAreHeld() {
        long[] tensors = {StandIn.allocate(4 * MIB), StandIn.allocate(4 * MIB), StandIn.allocate(4 * MIB)};
        long[] addresses = {StandIn.address(tensors[0]), StandIn.address(tensors[1]), StandIn.address(tensors[2])};
        begin(GRAPHS);
        StandIn.joinCapture(SIDE, CAPTURE);
        StandIn.free(tensors[0]);
        StandIn.recordStream(tensors[1], SIDE);
        onAnotherThread(SIDE, () -> {
            StandIn.free(tensors[2]);
            return 0;
        });
        end(GRAPHS);
        StandIn.free(tensors[1]);
        assertHeldUntilDestroyed(GRAPHS, addresses);
    }

    @Test
    void workOutsideTheCaptureIsNotHeld() {
        StandIn.select(0, ORIGIN);
        StandIn.announceBegin(GRAPHS);
        onAnotherThread(SIDE, () -> StandIn.temporary(4 * MIB));
        StandIn.joinCapture(ORIGIN, CAPTURE);
        onAnotherThread(SIDE, () -> StandIn.temporary(4 * MIB));
        long captured = StandIn.temporary(4 * MIB);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, captured);
    }

    @Test
    void aThreadOutsideTheCaptureDoesNotAskForItsId() {
        long older = onAnotherThread(SIDE, () -> StandIn.allocate(4 * MIB));
        begin(GRAPHS);
        int queries = StandIn.idQueries(ORIGIN);
        onAnotherThread(SIDE, () -> {
            StandIn.recordStream(older, SIDE);
            StandIn.free(older);
            StandIn.emptyCache();
            return StandIn.temporary(4 * MIB);
        });
        assertThat(StandIn.idQueries(ORIGIN)).isEqualTo(queries);
        long captured = StandIn.temporary(4 * MIB);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, captured);
    }

    @Test
    void aBranchOnAnotherThreadIsHeldEvenIfTheOriginHasMadeNoCall() {
        long older = StandIn.allocate(4 * MIB);
        long address = StandIn.address(older);
        begin(GRAPHS);
        StandIn.joinCapture(SIDE, CAPTURE);
        int queries = StandIn.idQueries(ORIGIN);
        long captured = onAnotherThread(SIDE, () -> {
            StandIn.free(older);
            return StandIn.temporary(4 * MIB);
        });
        assertThat(StandIn.idQueries(ORIGIN)).as("the capture could be another, which is ending").isEqualTo(queries);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, address, captured);
    }

    @Test
    void aThreadThatEndsDuringACaptureAsksLibtorchForNoStream() {
        begin(GRAPHS);
        StandIn.keepUntilThreadEnds(4 * MIB);
        end(GRAPHS);
        assertThat(StandIn.idQueries(GARBAGE)).isZero();
        assertHeldUntilDestroyed(GRAPHS);
    }

    @Test
    void graphsThatShareAPoolShareBlocksUntilTheLastIsDestroyed() {
        begin(GRAPHS);
        long address = StandIn.temporary(4 * MIB);
        end(GRAPHS);
        for (int graph = 0; graph < 1000; graph++) {
            begin(GRAPHS);
            assertThat(StandIn.temporary(4 * MIB)).isEqualTo(address);
            end(GRAPHS);
            StandIn.destroyGraph(GRAPHS);
        }
        assertHeldUntilDestroyed(GRAPHS, address);
    }

    @Test
    void graphsOfAnySizesInOnePoolNeedTheRoomOfTheLargest() {
        for (int batch : new int[] {3, 15, 14, 9, 2, 1}) {
            begin(GRAPHS);
            long[] parts = {StandIn.allocate(2 * batch * MIB), StandIn.allocate(2 * batch * MIB)};
            StandIn.free(parts[0]);
            StandIn.free(parts[1]);
            long output = StandIn.allocate(4 * batch * MIB);
            end(GRAPHS);
            StandIn.free(output);
        }
        StandIn.emptyCache();
        assertThat(pool.stats().reservedBytes()).isEqualTo(60 * MIB);
        assertThat(pool.stats().liveBytes()).isZero();
        for (int graph = 0; graph < 6; graph++) {
            StandIn.destroyGraph(GRAPHS);
        }
    }

    @Test
    void aStreamThatJoinsEachGraphOfAPoolSharesItsBlocksToo() {
        long[] addresses = new long[2];
        long onOrigin = 0;
        for (int graph = 0; graph < 2; graph++) {
            begin(GRAPHS);
            onOrigin = StandIn.temporary(4 * MIB);
            StandIn.joinCapture(SIDE, CAPTURE);
            addresses[graph] = onAnotherThread(SIDE, () -> StandIn.temporary(4 * MIB));
            end(GRAPHS);
        }
        assertThat(addresses[1]).isEqualTo(addresses[0]);
        StandIn.destroyGraph(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, onOrigin, addresses[0]);
    }

    @Test
    void anOutputThatAnotherGraphFreesIsHeldByThatOneToo() {
        begin(GRAPHS);
        long output = StandIn.allocate(4 * MIB);
        long address = StandIn.address(output);
        end(GRAPHS);
        begin(GRAPHS + 1);
        StandIn.free(output);
        end(GRAPHS + 1);
        StandIn.destroyGraph(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS + 1, address);
    }

    @Test
    void anOutputThatOutlivesItsGraphDoesNotJoinALaterPoolOfTheSameId() {
        begin(GRAPHS);
        long output = StandIn.allocate(4 * MIB);
        end(GRAPHS);
        StandIn.destroyGraph(GRAPHS);
        begin(GRAPHS);
        end(GRAPHS);
        StandIn.free(output);
        assertHeldUntilDestroyed(GRAPHS);
    }

    @Test
    void aConditionalNodeContinuesTheCapture() {
        begin(GRAPHS);
        StandIn.announceEnd(GRAPHS);
        StandIn.announceBegin(GRAPHS);
        StandIn.joinCapture(SIDE, CAPTURE + 1);
        StandIn.select(0, SIDE);
        long inside = StandIn.temporary(4 * MIB);
        StandIn.leaveCapture(CAPTURE + 1);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, inside);
    }

    @Test
    void aCaptureWhoseEndIsNeverAnnouncedStopsHolding() {
        begin(GRAPHS);
        long captured = StandIn.temporary(4 * MIB);
        StandIn.leaveCapture(CAPTURE);
        onAnotherThread(ORIGIN, () -> StandIn.temporary(4 * MIB));
        assertHeldUntilDestroyed(GRAPHS, captured);
    }

    @Test
    void aCaptureThatFailsBeforeItsFirstTensorIsOverForEveryThread() {
        begin(GRAPHS);
        long scratch = StandIn.temporary(4 * MIB);
        end(GRAPHS);
        begin(GRAPHS);
        StandIn.leaveCapture(CAPTURE);
        assertThat(onAnotherThread(ORIGIN, () -> StandIn.temporary(4 * MIB))).isNotEqualTo(scratch);
        StandIn.destroyGraph(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, scratch);
    }

    @Test
    void runningOutLeavesTheCaptureUsable() {
        begin(GRAPHS);
        assertThatThrownBy(() -> StandIn.allocate(200 * MIB)).isInstanceOf(StandIn.OutOfMemory.class);
        long captured = StandIn.temporary(4 * MIB);
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS, captured);
    }

    @Test
    void aCaptureThatCannotBeFollowedIsRefused() {
        assertThatThrownBy(() -> StandIn.announceBegin(GRAPHS)).hasMessageContaining("default stream");
        begin(GRAPHS);
        StandIn.select(0, SIDE);
        assertThatThrownBy(() -> StandIn.announceBegin(GRAPHS)).hasMessageContaining("same graph pool");
        end(GRAPHS);
        assertHeldUntilDestroyed(GRAPHS);
    }
}
