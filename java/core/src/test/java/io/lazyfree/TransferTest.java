package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;

import io.lazyfree.internal.buffers.View;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Copies between buffers, and fills. */
class TransferTest {
    private final GpuPool pool = simulated().build();
    private final GpuStream stream = pool.register(0x1000);
    private final BufferScope scope = pool.scope();

    @AfterEach
    void close() {
        scope.close();
        assertThat(pool.stats().liveBytes()).isZero();
        pool.close();
    }

    private static byte[] bytesOf(DeviceBuffer buffer) {
        byte[] bytes = new byte[(int) buffer.size()];
        buffer.copyTo(bytes);
        return bytes;
    }

    @ParameterizedTest
    @EnumSource
    void bytesTravelBetweenPoolsOnEveryKindOfStream(MemoryKind kind) {
        byte[] sent = new byte[(int) (2 * MIB + 5)];
        new Random(3).nextBytes(sent);
        try (GpuPool other = simulated().memory(kind).build(); BufferScope theirs = other.scope(GpuStream.of(0x70))) {
            for (GpuStream on : new GpuStream[] {
                GpuStream.DEFAULT, GpuStream.PER_THREAD, GpuStream.of(0x3000), stream, other.register(0x2000)}) {
                DeviceBuffer source = theirs.buffer(sent.length);
                DeviceBuffer middle = scope.buffer(sent.length + 1).slice(1, sent.length);
                DeviceBuffer target = theirs.buffer(sent.length);
                source.copyFrom(sent);
                middle.copyFrom(source, on).awaitOn(stream);
                source.close();
                assertThat(target.copyFrom(middle).isDone()).isTrue();
                assertThat(bytesOf(target)).isEqualTo(sent);
            }
        }
    }

    @Test
    void slicesAreFilledAndCopiedWithinOneBlock() {
        DeviceBuffer all = scope.buffer(6);
        all.fill((byte) 1);
        all.slice(1, 1).fill((byte) 2, stream);
        all.slice(3, 3).copyFrom(all.slice(1, 2), stream).await();
        all.slice(6, 0).copyFrom(scope.buffer(0)).await();
        assertThat(bytesOf(all)).containsExactly(1, 2, 1, 2, 1, 1);
        assertThatIllegalArgumentException().isThrownBy(() -> all.slice(1, 3).copyFrom(all.slice(0, 2)))
                .withMessageContaining("overlap");
        assertThatIndexOutOfBoundsException().isThrownBy(() -> all.copyFrom(scope.buffer(7)));
    }

    @Test
    void rangesBeyondTwoGibibytesAreFilledAndCopied() {
        long half = (2L << 30) + MIB;
        DeviceBuffer all = scope.buffer(2 * half);
        all.slice(half - 1, 1).fill((byte) 5);
        all.slice(half, half).copyFrom(all.slice(0, half));
        assertThat(bytesOf(all.slice(2 * half - 1, 1))).containsExactly(5);
    }

    @Test
    void theHostWaitsOnlyForTransfersThatItWouldRaceWith() {
        DeviceBuffer all = scope.buffer(1024);
        Transfer transfer = scope.buffer(512).copyFrom(all.slice(0, 512), stream);
        all.copyTo(new byte[1024]);
        all.copyFrom(new byte[512], 0, 512, 512);
        assertThat(transfer.queued.mayBeRunning()).isTrue();
        all.copyFrom(new byte[1], 0, 1, 511);
        assertThat(transfer.queued.mayBeRunning()).isFalse();
    }

    @Test
    void aBufferThatIsClosedDuringATransferIsNotReusedAheadOfIt() {
        DeviceBuffer target = scope.buffer(4096);
        long address = target.address();
        Transfer transfer = target.fill((byte) 1, stream);
        target.close();
        assertThat(scope.buffer(4096).address()).isNotEqualTo(address);
        transfer.await();
        assertThatIllegalStateException().isThrownBy(() -> scope.buffer(4096).copyFrom(target));
    }

    @Test
    void aClosedRegistrationIsNotUsedAgain() {
        DeviceBuffer buffer = scope.buffer(2, stream);
        stream.close();
        assertThatIllegalStateException().isThrownBy(() -> buffer.fill((byte) 1, stream));
        assertThat(buffer.fill((byte) 2).queued.mayBeRunning()).isFalse();
        assertThat(bytesOf(buffer)).containsExactly(2, 2);
    }

    @Test
    void aCallThatNamesNoStreamOutlastsTheRegistration() {
        DeviceBuffer source = scope.buffer(1);
        for (int round = 0; round < 200; round++) {
            GpuStream brief = pool.register(0x2000);
            DeviceBuffer buffer = scope.buffer(1, brief);
            CompletableFuture<Void> closing = null;
            for (byte value = 0; closing == null || !closing.isDone(); value++) {
                source.fill(value);
                buffer.fill((byte) ~value);
                buffer.copyFrom(source);
                assertThat(bytesOf(buffer)).containsExactly(value);
                closing = closing == null ? CompletableFuture.runAsync(brief::close) : closing;
            }
            closing.join();
        }
    }

    @Test
    void aTransferCanBeAwaitedAfterItsPoolHasClosed() {
        Transfer transfer;
        try (GpuPool brief = simulated().build(); DeviceBuffer buffer = brief.buffer(8)) {
            transfer = buffer.fill((byte) 1);
        }
        transfer.awaitOn(stream);
        assertThat(transfer.isDone()).isTrue();
    }

    @Test
    void aBufferCanMoveThroughAPinnedPoolAndToAnotherStream() {
        View buffer = scope.buffer(2).view();
        try (GpuPool pinned = new GpuPool(pool.buffers.newPinnedPool("pinned", 4 * MIB));
                DeviceBuffer host = pinned.buffer(4 * MIB);
                DeviceBuffer view = new DeviceBuffer(buffer.acquired(stream.ref(), false))) {
            view.view().followUses(stream.ref());
            view.copyFrom(new byte[] {1, 2});
            view.view().awaitUses();
            host.copyFrom(view).await();
            assertThat(bytesOf(host)).startsWith(1, 2);
        }
    }
}
