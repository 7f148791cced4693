package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.tasks.Budget;
import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.util.logging.Level;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

class HostViewTest {
    private static GpuPoolBuilder pinned() {
        return simulated().memory(MemoryKind.PINNED_HOST);
    }

    @ParameterizedTest
    @EnumSource(names = {"PINNED_HOST", "MANAGED"})
    void aViewSharesTheBytesInTheDevicesOrder(MemoryKind kind) {
        try (GpuPool pool = simulated().memory(kind).build(); BufferScope scope = pool.scope()) {
            DeviceBuffer all = scope.buffer(3L << 30);
            DeviceBuffer end = all.slice(all.size() - 8, 8);
            ByteBuffer view = end.hostView();
            end.copyFrom(new float[] {1});
            view.putFloat(4, view.getFloat(0) + 1);
            float[] received = new float[2];
            end.copyTo(received);
            assertThat(received).containsExactly(1, 2);
            assertThat(view.capacity()).isEqualTo(8);
            assertThat(all.slice(1, 0).hostView().capacity()).isZero();
            assertThatThrownBy(all::hostView).hasMessageContaining("take views of slices");
        }
    }

    @ParameterizedTest
    @EnumSource(names = {"PINNED_HOST", "MANAGED"})
    void aCopyThatOverlapsItsOwnViewIsRefused(MemoryKind kind) {
        try (GpuPool pool = simulated().memory(kind).build(); DeviceBuffer buffer = pool.buffer(4)) {
            ByteBuffer view = buffer.hostView().put(0, new byte[] {1, 2, 3, 4});
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyFrom(view.slice(0, 2), 1))
                    .withMessageContaining("overlap");
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyToAddress(buffer.address(), 2, 1))
                    .withMessageContaining("overlap");
            buffer.copyFrom(view.slice(0, 2), 2);
            assertThat(view).isEqualTo(ByteBuffer.wrap(new byte[] {1, 2, 1, 2}));
        }
    }

    @Tag("jdk24")
    @ParameterizedTest
    @EnumSource(names = {"PINNED_HOST", "MANAGED"})
    void soIsOneWhoseViewHasPassedThroughAMemorySegment(MemoryKind kind) throws ReflectiveOperationException {
        // The tests are compiled for Java 17, which has no segments.
        Class<?> segments = Class.forName("java.lang.foreign.MemorySegment");
        try (GpuPool pool = simulated().memory(kind).build(); DeviceBuffer buffer = pool.buffer(4)) {
            Object segment = segments.getMethod("ofBuffer", Buffer.class).invoke(null, buffer.hostView());
            ByteBuffer view = (ByteBuffer) segments.getMethod("asByteBuffer").invoke(segment);
            view.put(0, new byte[] {1, 2, 3, 4});
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyFrom(view.slice(0, 2), 1))
                    .withMessageContaining("overlap");
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyTo(view.duplicate().position(2), 1))
                    .withMessageContaining("overlap");
            buffer.copyTo(view.duplicate().position(2), 0);
            assertThat(view).isEqualTo(ByteBuffer.wrap(new byte[] {1, 2, 1, 2}));
        }
    }

    @Test
    void deviceMemoryHasNoView() {
        try (GpuPool pool = simulated().build()) {
            try (DeviceBuffer buffer = pool.buffer(8)) {
                assertThatThrownBy(buffer::hostView).isInstanceOf(UnsupportedOperationException.class);
            }
            assertThat(pool.stats().liveBytes()).isZero();
        }
    }

    @ParameterizedTest
    @EnumSource(names = {"POOL", "EAGER"})
    void aViewThatOutlivesItsBufferAndItsPoolKeepsItsOwnBytes(AllocationStrategy strategy) {
        FloatBuffer floats;
        try (Fixtures.Log log = new Fixtures.Log(Level.WARNING)) {
            try (GpuPool pool = pinned().strategy(strategy).build()) {
                DeviceBuffer buffer = pool.buffer(4 * MIB, GpuStream.DEFAULT, AllocationTag.of("viewed"));
                floats = buffer.hostView().asFloatBuffer().put(0, 1).slice();
                buffer.close();
                assertThatIllegalStateException().isThrownBy(buffer::hostView);
                pool.trim();
                System.gc();
                try (DeviceBuffer next = pool.buffer(4 * MIB)) {
                    next.fill((byte) 0).await();
                }
            }
            assertThat(log.has("viewed")).isFalse();
        }
        System.gc();
        assertThat(floats.put(floats.limit() - 1, 2).get(0)).isEqualTo(1);
    }

    @Test
    void theBlockIsFreedWhenItsViewsAreCollected() {
        try (GpuPool pool = pinned().build()) {
            try (DeviceBuffer buffer = pool.buffer(8)) {
                buffer.hostView();
                buffer.hostView();
            }
            collectGarbageUntil(() -> pool.stats().liveBytes() == 0);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aDiscardedViewDoesNotKeepATryFromSpilling(boolean inBudget, @TempDir Path directory) {
        try (GpuPool pool = pinned().limit(4 * MIB).build(); SpillStore store = SpillStore.create(pool, 0, directory);
                Spillable table = store.add(pool.buffer(4 * MIB));
                BufferScope scope = inBudget ? Budget.of(pool, "jobs", 8 * MIB).scope() : pool.scope()) {
            try (DeviceBuffer acquired = table.acquire()) {
                acquired.hostView();
            }
            assertThat(scope.tryBuffer(4 * MIB)).isPresent();
        }
    }

    @Test
    void droppedViewsNeitherBlockAPoolNorMakeItGrowWithoutEnd() {
        for (GpuPoolBuilder builder : new GpuPoolBuilder[] {pinned().limit(512 * MIB), pinned()}) {
            try (GpuPool pool = builder.build()) {
                for (int i = 0; i < 12; i++) {
                    try (DeviceBuffer buffer = pool.buffer(512 * MIB)) {
                        buffer.hostView().put((byte) 1);
                    }
                }
                assertThat(pool.stats().peakLiveBytes()).isLessThanOrEqualTo(2048 * MIB);
            }
        }
    }
}
