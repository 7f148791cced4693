package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.inParallel;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.internal.buffers.Blocks;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.buffers.ScopeSource;
import io.lazyfree.internal.buffers.StreamRef;
import io.lazyfree.internal.buffers.Tag;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class BufferScopeTest {
    private final GpuPool pool = simulated().build();

    @AfterEach
    void nothingIsLeft() {
        assertThat(pool.stats().liveBytes()).isZero();
        pool.close();
    }

    @Test
    void aKeptSliceKeepsItsBlock() {
        DeviceBuffer all;
        DeviceBuffer row;
        try (BufferScope scope = pool.scope()) {
            scope.buffer(512);
            all = scope.buffer(16);
            all.copyFrom(new float[] {1, 2, 3, 4});
            row = scope.keep(all.slice(4, 12).slice(4, 8));
            assertThat(row.address()).isEqualTo(all.address() + 8);
        }
        assertThatIllegalStateException().isThrownBy(all::address).withMessage("the buffer is closed");
        assertThat(pool.stats().liveBytes()).isEqualTo(16);
        try (DeviceBuffer last = row.slice(4, 4)) {
            row.close();
            row.close();
            float[] received = new float[1];
            last.copyTo(received);
            assertThat(received).containsExactly(4);
        }
    }

    @Test
    void buffersCloseNewestFirstThoughOneFails() {
        List<Integer> order = new ArrayList<>();
        Scope inner = new Scope(StreamRef.DEFAULT, ScopeSource.of(pool.buffers));
        BufferScope scope = new BufferScope(inner);
        for (int i = 0; i < 3; i++) {
            int number = i;
            Blocks.adopt(inner, pool.buffers.bufferOnce(256, StreamRef.DEFAULT, Tag.NONE, (from, address, watch) -> {
                order.add(number);
                throw new ArithmeticException("from " + number);
            }));
        }
        assertThatThrownBy(scope::close).hasMessage("from 2");
        scope.close();
        assertThat(order).containsExactly(2, 1, 0);
        assertThatIllegalStateException().isThrownBy(() -> scope.buffer(1)).withMessage("the scope is closed");
    }

    @Test
    void aBufferAndItsSlicesTellTheirStreamAndTag() {
        try (GpuStream stream = pool.register(0x1000); BufferScope scope = pool.scope(stream)) {
            assertThat(scope.buffer(8).slice(1, 2).stream()).isSameAs(stream);
            assertThat(scope.buffer(8).tag()).hasToString("untagged");
            DeviceBuffer slice = scope.buffer(8, GpuStream.DEFAULT, AllocationTag.of("weights")).slice(1, 2);
            assertThat(slice.stream()).isSameAs(GpuStream.DEFAULT);
            assertThat(slice.tag()).isSameAs(AllocationTag.of("weights"));
        }
    }

    @Test
    void aSliceThatIsDeclaredOnAStreamDelaysTheReuseOfItsBlock() {
        try (GpuPool other = simulated().build(); GpuStream stream = other.register(0x1000)) {
            long address;
            try (BufferScope scope = pool.scope()) {
                DeviceBuffer all = scope.buffer(4096);
                address = all.address();
                all.slice(256, 256).useOn(stream);
            }
            try (DeviceBuffer next = pool.buffer(4096)) {
                assertThat(next.address()).isNotEqualTo(address);
            }
        }
    }

    @Test
    void misuseIsRefused() {
        try (BufferScope scope = pool.scope(); BufferScope other = pool.scope()) {
            DeviceBuffer buffer = scope.buffer(8);
            for (long[] range : new long[][] {{-1, 1}, {1, -1}, {1, 8}, {9, 0}, {Long.MAX_VALUE, Long.MAX_VALUE}}) {
                assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.slice(range[0], range[1]));
            }
            assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.slice(0, 4).copyFrom(new byte[5]));
            assertThat(buffer.slice(8, 0).address()).isZero();
            assertThatIllegalArgumentException().isThrownBy(() -> other.keep(buffer));
            buffer.close();
            assertThatIllegalStateException().isThrownBy(() -> buffer.slice(0, 1));
            assertThatIllegalStateException().isThrownBy(() -> scope.keep(buffer));
        }
    }

    @Test
    void aScopeForgetsBuffersThatWereClosedEarly() {
        try (BufferScope scope = pool.scope()) {
            WeakReference<DeviceBuffer> first = new WeakReference<>(scope.buffer(256));
            first.get().close();
            for (int i = 0; i < 100; i++) {
                scope.buffer(256).close();
            }
            collectGarbageUntil(() -> first.refersTo(null));
        }
    }

    @Test
    void closingRacesSafelyWithSlicesCopiesAndOtherCloses() {
        List<BufferScope> scopes = Stream.generate(pool::scope).limit(2000).toList();
        List<DeviceBuffer> buffers = scopes.stream().map(scope -> scope.buffer(4096)).toList();
        AtomicInteger turns = new AtomicInteger();
        inParallel(4, thread -> {
            for (int turn = turns.getAndIncrement(); turn < 4 * scopes.size(); turn = turns.getAndIncrement()) {
                DeviceBuffer buffer = buffers.get(turn / 4);
                try {
                    switch (turn % 4) {
                        case 0 -> buffer.slice(0, 4096).copyFrom(new byte[4096]);
                        case 1 -> buffer.copyTo(new long[512]);
                        case 2 -> scopes.get(turn / 4).close();
                        default -> buffer.close();
                    }
                } catch (IllegalStateException e) {
                    assertThat(e).hasMessageEndingWith(" is closed");
                }
            }
        });
        assertThat(pool.stats().frees()).isEqualTo(scopes.size());
    }

    @Test
    void aScopeThatIsNoTaskAnswersAtOnce() {
        try (BufferScope scope = pool.scope()) {
            assertThat(scope.tryBuffer(64)).map(DeviceBuffer::size).hasValue(64L);
            assertThat(scope.bufferAsync(32)).isCompletedWithValueMatching(buffer -> buffer.size() == 32);
            assertThat(scope.tryBuffer(1L << 40)).isEmpty();
            assertThat(pool.stats().failures()).isZero();
            assertThatThrownBy(scope.bufferAsync(1L << 40)::join).hasCauseInstanceOf(GpuOutOfMemoryException.class);
            assertThat(pool.stats().failures()).isOne();
            assertThatIllegalArgumentException().isThrownBy(() -> scope.bufferAsync(-1));
        }
    }
}
