package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.inParallel;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatIndexOutOfBoundsException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Copies between a buffer and arrays, byte buffers and raw addresses. */
class HostCopyTest {
    private final GpuPool pool = simulated().build();
    private final GpuPool pinned = simulated().memory(MemoryKind.PINNED_HOST).build();
    private final BufferScope scope = pool.scope();

    @AfterEach
    void close() {
        scope.close();
        assertThat(pool.stats().liveBytes()).isZero();
        pool.close();
        pinned.close();
    }

    @ParameterizedTest
    @ValueSource(classes = {byte.class, short.class, char.class, int.class, long.class, float.class, double.class})
    void everyTypeOfArrayTravelsWholeOrInPartInTheHostsByteOrder(Class<?> type) throws ReflectiveOperationException {
        ByteBuffer expected = ByteBuffer.allocate(32).order(ByteOrder.nativeOrder());
        Object sent = Array.newInstance(type, 4);
        for (int i = 0; i < 4; i++) {
            Array.set(sent, i, type == char.class ? (Object) (char) (i + 1) : (Object) (byte) (i + 1));
            switch (type.getName()) {
                case "byte" -> expected.put((byte) (i + 1));
                case "short", "char" -> expected.putShort((short) (i + 1));
                case "int" -> expected.putInt(i + 1);
                case "long" -> expected.putLong(i + 1);
                case "float" -> expected.putFloat(i + 1);
                default -> expected.putDouble(i + 1);
            }
        }
        DeviceBuffer buffer = scope.buffer(expected.flip().remaining());
        Class<?>[] ranged = {sent.getClass(), int.class, int.class, long.class};
        ByteBuffer bytes = ByteBuffer.allocate(expected.remaining());
        Object received = Array.newInstance(type, 4);

        DeviceBuffer.class.getMethod("copyFrom", sent.getClass()).invoke(buffer, sent);
        buffer.copyTo(bytes, 0);
        assertThat(bytes.flip()).isEqualTo(expected);
        DeviceBuffer.class.getMethod("copyTo", sent.getClass()).invoke(buffer, received);
        assertThat(received).isEqualTo(sent);

        DeviceBuffer.class.getMethod("copyFrom", ranged).invoke(buffer, sent, 2, 2, 1L);
        DeviceBuffer.class.getMethod("copyTo", ranged).invoke(buffer, received, 1, 2, 1L);
        int[] origins = {0, 2, 3, 3};
        for (int i = 0; i < 4; i++) {
            assertThat(Array.get(received, i)).isEqualTo(Array.get(sent, origins[i]));
        }
    }

    @Test
    void anyByteButZeroIsTrue() {
        DeviceBuffer buffer = scope.buffer(10_000);
        buffer.fill((byte) 0xFE);
        buffer.copyFrom(new boolean[] {true, true, false}, 1, 2, 9_998);
        boolean[] received = new boolean[10_000];
        boolean[] expected = new boolean[10_000];
        Arrays.fill(expected, 0, 9_999, true);
        buffer.copyTo(received);
        assertThat(Arrays.equals(received, expected)).isTrue();
    }

    @ParameterizedTest
    @EnumSource
    void largeRangesSurviveBeingCutIntoPiecesOnManyThreads(MemoryKind kind) {
        try (GpuPool any = simulated().memory(kind).build()) {
            inParallel(6, thread -> {
                int count = (int) ((thread == 0 ? 33 : thread) * MIB / Long.BYTES) + thread;
                long[] sent = new Random(thread).longs(count + 3).toArray();
                long[] received = new long[count + 2];
                try (DeviceBuffer buffer = any.buffer(8L * count + 5, GpuStream.of(thread * 0x1000L))) {
                    buffer.copyFrom(sent, 3, count, 5);
                    buffer.copyTo(received, 1, count, 5);
                }
                assertThat(Arrays.mismatch(sent, 3, count + 3, received, 1, count + 1)).isEqualTo(-1);
                assertThat(received[0] | received[count + 1]).isZero();
            });
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aLargeDirectBufferMakesTheRoundTrip(boolean mapped) throws IOException {
        byte[] bytes = new byte[(int) (3 * MIB + 1)];
        new Random(2).nextBytes(bytes);
        ByteBuffer both = ByteBuffer.allocateDirect(2 * bytes.length + 1);
        if (mapped) {
            // Not in a folder of the test's, which Windows could not delete while the file is mapped.
            try (FileChannel file = FileChannel.open(Files.createTempFile("mapped", null), StandardOpenOption.READ,
                    StandardOpenOption.WRITE, StandardOpenOption.DELETE_ON_CLOSE)) {
                both = file.map(FileChannel.MapMode.READ_WRITE, 0, both.capacity());
            }
        }
        ByteBuffer sent = both.slice(0, bytes.length).put(bytes).position(1);
        ByteBuffer received = both.slice(bytes.length, bytes.length + 1).position(2);
        DeviceBuffer buffer = scope.buffer(bytes.length);
        buffer.copyFrom(sent, 1);
        buffer.copyTo(received, 1);
        assertThat(received.position(2).mismatch(sent.position(1))).isEqualTo(-1);
    }

    /** JDK 17 throws it at some later moment. */
    @Tag("jdk24")
    @Test
    void aMappedFileThatHasShrunkFailsAsInTheJdk(@TempDir Path folder) throws IOException {
        DeviceBuffer buffer = scope.buffer(MIB);
        try (RandomAccessFile file = new RandomAccessFile(folder.resolve("mapped").toFile(), "rw")) {
            ByteBuffer mapping = file.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, MIB);
            file.setLength(0);
            assertThatThrownBy(() -> buffer.copyFrom(mapping.slice(), 0)).isInstanceOf(InternalError.class);
        }
    }

    @Test
    void arrayCopiesMakeNoGarbage() {
        DeviceBuffer buffer = scope.buffer(2 * MIB);
        float[] array = new float[(int) (MIB / 2)];
        buffer.fill((byte) 0);
        long before = 0;
        for (int round = -2; round < 100; round++) {
            before = round == 0 ? Heap.allocatedBytes() : before;
            buffer.copyFrom(array);
            buffer.copyTo(array, 1, 8, 4);
        }
        assertThat((Heap.allocatedBytes() - before) / 100).isLessThan(16);
    }

    /** Each new thread would take an allocation buffer from the Java heap, which no counter of bytes shows. */
    @Test
    void largeArrayCopiesStartNoThreadsOnceWarm() {
        DeviceBuffer buffer = scope.buffer(3 * MIB);
        byte[] array = new byte[(int) buffer.size()];
        long before = ManagementFactory.getThreadMXBean().getTotalStartedThreadCount();
        for (int round = 0; round < 50; round++) {
            buffer.copyFrom(array);
        }
        assertThat(ManagementFactory.getThreadMXBean().getTotalStartedThreadCount() - before).isLessThan(20);
    }

    @Test
    void rangesThatDoNotFitAreRefused() {
        DeviceBuffer buffer = scope.buffer(16);
        assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyFrom(new double[3]))
                .withMessage("24 bytes at offset 0 do not fit in a buffer of 16 bytes");
        assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyTo(new int[2], 1, 2, 0));
        assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyTo(new int[2], -1, 1, 0));
        assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyTo(new int[2], 1, Integer.MAX_VALUE, 0));
        assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyFrom(new int[2], 0, 2, Long.MAX_VALUE));
        assertThatIndexOutOfBoundsException().isThrownBy(() -> buffer.copyFromAddress(4096, -1, 0));
    }

    @Test
    void rawAddressesReachBeyondTwoGibibytes() {
        long size = (2L << 30) + MIB;
        DeviceBuffer buffer = scope.buffer(size);
        try (DeviceBuffer host = pinned.buffer(size)) {
            host.copyFrom(new int[] {7}, 0, 1, size - 4);
            buffer.copyFromAddress(host.address(), size, 0);
            buffer.copyToAddress(host.address(), 8, size - 8);
            int[] received = new int[2];
            host.copyTo(received);
            assertThat(received).containsExactly(0, 7);
        }
    }

    @Test
    void anAddressThatIsNotMappedIsRefused() {
        DeviceBuffer buffer = scope.buffer(4096);
        for (long address : new long[] {0, 8, -8, Long.MIN_VALUE, 1L << 60}) {
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyFromAddress(address, 4096, 0))
                    .withMessageContaining("not host memory that can be read");
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyToAddress(address, 4096, 0));
        }
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void aFileThatIsMappedReadOnlyIsReadAndNotWritten(@TempDir Path folder) throws IOException {
        DeviceBuffer buffer = scope.buffer(MIB);
        Path file = Files.write(folder.resolve("mapped"), new byte[(int) MIB]).toRealPath();
        try (FileChannel channel = FileChannel.open(file, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            channel.write(ByteBuffer.wrap(new byte[] {7}));
            ByteBuffer mapping = channel.map(FileChannel.MapMode.READ_ONLY, 0, MIB);
            long address = Files.readAllLines(Path.of("/proc/self/maps")).stream()
                    .filter(line -> line.endsWith(file.toString()))
                    .mapToLong(line -> Long.parseLong(line.split("-")[0], 16)).findAny().orElseThrow();
            buffer.copyFromAddress(address, MIB, 0);
            byte[] first = new byte[1];
            buffer.copyTo(first);
            assertThat(first).containsExactly(7);
            assertThatIllegalArgumentException().isThrownBy(() -> buffer.copyToAddress(address, 1, 0))
                    .withMessageEndingWith("can be written");
            Reference.reachabilityFence(mapping);
        }
    }

    @Tag("jdk24")
    @ParameterizedTest
    @ValueSource(longs = {64, 64 << 20})
    void aByteBufferIsRefusedOnceItsArenaHasClosedOrOnAnotherThread(long size) throws Exception {
        DeviceBuffer buffer = scope.buffer(size);
        ByteBuffer host;
        try (AutoCloseable arena = arena("ofConfined")) {
            host = allocate(arena, size);
            assertThatThrownBy(CompletableFuture.runAsync(() -> buffer.copyFrom(host, 0))::join)
                    .hasMessageContaining("WrongThreadException");
        }
        assertThatIllegalStateException().isThrownBy(() -> buffer.copyFrom(host, 0));
        assertThatIllegalStateException().isThrownBy(() -> buffer.copyTo(host, 0));
        assertThat(host.position()).isZero();
    }

    @Tag("jdk24")
    @Test
    void anArenaMayCloseDuringACopy() throws Exception {
        DeviceBuffer buffer = scope.buffer(64 * MIB);
        CompletableFuture<Void> started = new CompletableFuture<>();
        CompletableFuture<Void> copying;
        try (AutoCloseable arena = arena("ofShared")) {
            ByteBuffer host = allocate(arena, 64 * MIB);
            copying = CompletableFuture.runAsync(() -> {
                while (true) {
                    buffer.copyTo(host.clear(), 0);
                    started.complete(null);
                }
            });
            CompletableFuture.anyOf(started, copying).join();
        }
        assertThatThrownBy(copying::join).hasCauseInstanceOf(IllegalStateException.class);
    }

    /** The tests are compiled for Java 17, which has no arenas. */
    private static AutoCloseable arena(String kind) throws ReflectiveOperationException {
        return (AutoCloseable) Class.forName("java.lang.foreign.Arena").getMethod(kind).invoke(null);
    }

    private static ByteBuffer allocate(AutoCloseable arena, long size) throws ReflectiveOperationException {
        Object segment = Class.forName("java.lang.foreign.Arena").getMethod("allocate", long.class).invoke(arena, size);
        return (ByteBuffer) Class.forName("java.lang.foreign.MemorySegment").getMethod("asByteBuffer").invoke(segment);
    }
}
