package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.inParallel;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.internal.buffers.Blocks;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.concurrent.Phaser;
import java.util.logging.Level;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What becomes of buffers that nobody closed, and of the records of those that somebody did. */
class CollectedBufferTest {
    private final Fixtures.Log log = new Fixtures.Log(Level.WARNING);

    @AfterEach
    void stopListening() {
        log.close();
    }

    private static DeviceBuffer tagged(GpuPool pool, long bytes, String tag) {
        return pool.buffer(bytes, GpuStream.DEFAULT, AllocationTag.of(tag));
    }

    private long reportsOf(String tag) {
        return log.messages().stream().filter(text -> text.contains("(" + tag + ") was never closed")).count();
    }

    private static GpuPool freeingLeaks() {
        return simulated().limit(4 * MIB).freeLeaks(true).build();
    }

    @Test
    void everyLeakOfThreadsThatHaveEndedIsReportedOnce() {
        try (GpuPool pool = simulated().build()) {
            // More threads than stripes, and then others that take over the stripes of those.
            for (int wave = 0; wave < 2; wave++) {
                Phaser together = new Phaser(100);
                inParallel(100, thread -> {
                    for (int i = 0; i < 200; i++) {
                        DeviceBuffer buffer = tagged(pool, 256, "among many");
                        if (i != 2 * thread) {
                            buffer.close();
                        }
                    }
                    together.arriveAndAwaitAdvance();
                });
            }
            collectGarbageUntil(() -> reportsOf("among many") >= 200);
            assertThat(reportsOf("among many")).isEqualTo(200);
        }
    }

    @Test
    void aLeakIsFreedAfterItsReportAndCannotBlockThePool() {
        try (GpuPool pool = freeingLeaks()) {
            for (int i = 0; i < 3; i++) {
                tagged(pool, 4 * MIB, "leaked").fill((byte) 1, GpuStream.of(0x70));
            }
            try (DeviceBuffer held = pool.buffer(4 * MIB)) {
                assertThat(reportsOf("leaked")).isEqualTo(3);
                assertThatThrownBy(() -> pool.allocate(1)).isInstanceOf(GpuOutOfMemoryException.class);
                assertThat(held.address()).isNotZero();
            }
        }
    }

    @Test
    void aBlockIsALeakOnlyOnceAllItsSlicesAreUnreachable() {
        try (GpuPool pool = freeingLeaks()) {
            DeviceBuffer[] slice = {tagged(pool, 4 * MIB, "sliced").slice(0, 8)};
            assertThatThrownBy(() -> pool.allocate(1)).isInstanceOf(GpuOutOfMemoryException.class);
            slice[0].copyFrom(new long[1]);
            assertThat(reportsOf("sliced")).isZero();
            slice[0] = null;
            collectGarbageUntil(() -> pool.stats().liveBytes() == 0);

            leakOnlyASlice(pool);
            collectGarbageUntil(() -> pool.stats().liveBytes() == 0);
            assertThat(reportsOf("sliced")).isEqualTo(2);
        }
    }

    @Test
    void aLeakedSliceIsNotReportedAsTheBufferThatIsStillInUse() {
        try (GpuPool pool = freeingLeaks(); DeviceBuffer whole = tagged(pool, MIB, "in use")) {
            whole.slice(0, 8);
            collectGarbageUntil(() -> reportsOf("in use") == 1);
            assertThat(log.messages())
                    .contains("a slice of a DeviceBuffer of 1 MiB (in use) was never closed, and is closed now");
        }
    }

    private static void leakOnlyASlice(GpuPool pool) {
        try (DeviceBuffer buffer = tagged(pool, 8, "sliced")) {
            buffer.slice(0, 4);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"closed slice", "closed parent", "open scope", "closed member"})
    void whatIsStillReferencedHidesNoLeak(String holder) {
        try (GpuPool pool = freeingLeaks()) {
            Object held = leakBehind(pool, holder);
            pool.buffer(4 * MIB).close();
            Reference.reachabilityFence(held);
        }
    }

    private static Object leakBehind(GpuPool pool, String holder) {
        BufferScope scope = pool.scope();
        DeviceBuffer buffer = scope.buffer(2 * MIB);
        DeviceBuffer closed = switch (holder) {
            case "closed slice" -> scope.keep(buffer).slice(0, 8);
            case "closed parent" -> {
                scope.keep(buffer).slice(0, 8);
                yield buffer;
            }
            case "closed member" -> scope.buffer(8);
            default -> scope.keep(buffer).slice(0, 0);
        };
        closed.close();
        return holder.equals("open scope") ? scope : closed;
    }

    @Test
    void nothingIsKeptOfAClosedBufferBesideOneThatStaysOpen() {
        try (GpuPool pool = simulated().build(); DeviceBuffer lasting = pool.buffer(8)) {
            DeviceBuffer brief = pool.buffer(8);
            WeakReference<Object> record = new WeakReference<>(Blocks.of(brief.view()));
            brief.close();
            brief = null;
            collectGarbageUntil(() -> record.refersTo(null));
            assertThat(lasting.address()).isNotZero();
        }
    }

    @Test
    void aPoolWhoseHandlerHoldsItsBuffersIsStillCollected() {
        GpuPool pool = simulated().build();
        DeviceBuffer[] spare = {pool.buffer(8, pool.register(0x1000), AllocationTag.of("spare"))};
        pool.addSpillHandler(holding(spare[0]));
        pool = null;
        spare[0] = null;
        collectGarbageUntil(() -> reportsOf("spare") == 1);
    }

    @Test
    void aClassLoaderThatHasUsedBuffersIsCollectedOnceClosed() throws Exception {
        WeakReference<ClassLoader> loader = useABufferInAnotherLoader();
        collectGarbageUntil(() -> loader.refersTo(null));
    }

    private static WeakReference<ClassLoader> useABufferInAnotherLoader() throws Exception {
        URL[] jar = {Path.of(System.getProperty("core.jar")).toUri().toURL()};
        try (URLClassLoader loader = new URLClassLoader(jar, ClassLoader.getPlatformClassLoader())) {
            Object builder = loader.loadClass(GpuPool.class.getName()).getMethod("builder").invoke(null);
            builder.getClass().getMethod("simulated", long.class).invoke(builder, 64 * MIB);
            try (AutoCloseable pool = (AutoCloseable) builder.getClass().getMethod("build").invoke(builder)) {
                ((AutoCloseable) pool.getClass().getMethod("buffer", long.class).invoke(pool, 8)).close();
            }
            return new WeakReference<>(loader);
        }
    }

    private static SpillHandler holding(DeviceBuffer buffer) {
        return bytes -> buffer.size() == 0;
    }
}
