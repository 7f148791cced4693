package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.util.Random;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class DeviceBufferTest {
    private final GpuPool pool = simulated().build();

    @AfterEach
    void close() {
        pool.close();
    }

    @Test
    void largeArraysMakeTheRoundTrip() {
        byte[] sent = new byte[(int) (9 * MIB + 3)];
        byte[] received = new byte[sent.length];
        new Random(1).nextBytes(sent);
        try (DeviceBuffer buffer = pool.buffer(sent.length)) {
            buffer.copyFrom(sent);
            buffer.copyTo(received);
        }
        assertThat(received).isEqualTo(sent);
    }

    @Test
    void byteBuffersOfEveryKindKeepTheirPositions() {
        try (DeviceBuffer buffer = pool.buffer(6, GpuStream.of(0x1000))) {
            pool.fill(buffer.address(), (byte) 9);
            buffer.copyFrom(ByteBuffer.wrap(new byte[] {0, 1, 2}).position(1).asReadOnlyBuffer(), 0);
            buffer.copyFrom(ByteBuffer.allocateDirect(3).put(new byte[] {0, 3, 4}).position(1), 3);
            ByteBuffer direct = ByteBuffer.allocateDirect(7).position(1);
            ByteBuffer heap = ByteBuffer.allocate(4).position(2).slice();
            buffer.copyTo(direct, 0);
            buffer.copyTo(heap, 4);
            assertThat(direct.flip()).isEqualTo(ByteBuffer.wrap(new byte[] {0, 1, 2, 9, 3, 4, 9}));
            assertThat(heap.array()).containsExactly(0, 0, 4, 9);
        }
    }

    @Test
    void copiesThatDoNotFitAreRefused() {
        try (DeviceBuffer buffer = pool.buffer(4); DeviceBuffer empty = pool.buffer(0)) {
            assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyFrom(new byte[5]));
            assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyTo(ByteBuffer.allocate(1), -1));
            assertThatThrownBy(() -> buffer.copyTo(ByteBuffer.allocateDirect(1).asReadOnlyBuffer(), 0))
                    .isInstanceOf(ReadOnlyBufferException.class);
            empty.copyFrom(new byte[0]);
            assertThat(empty.address()).isZero();
        }
    }

    @Test
    void noStaleFreeOrSecondCloseReachesAnotherBlock() {
        DeviceBuffer first = pool.buffer(512);
        long address = first.address();
        first.close();
        try (DeviceBuffer second = pool.buffer(512)) {
            assertThat(second.address()).isEqualTo(address);
            first.close();
            assertThatThrownBy(() -> pool.free(address)).isInstanceOf(InvalidPointerException.class);
            assertThatIllegalStateException().isThrownBy(() -> first.copyFrom(new byte[1]));
            assertThat(pool.stats().liveBytes()).isEqualTo(512);
        }
    }

    @Test
    void aBufferMayBeClosedAfterItsPool() {
        DeviceBuffer buffer = pool.buffer(512);
        pool.close();
        assertThatIllegalStateException().isThrownBy(buffer::address).withMessage("the pool is closed");
        buffer.close();
    }
}
