package io.lazyfree.gpu;

import static io.lazyfree.gpu.Gpu.MIB;
import static jcuda.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL;
import static jcuda.driver.JCudaDriver.cuGraphInstantiate;
import static jcuda.driver.JCudaDriver.cuGraphLaunch;
import static jcuda.driver.JCudaDriver.cuStreamBeginCapture;
import static jcuda.driver.JCudaDriver.cuStreamDestroy;
import static jcuda.driver.JCudaDriver.cuStreamEndCapture;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import io.lazyfree.BufferScope;
import io.lazyfree.CaptureScope;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import io.lazyfree.Transfer;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import jcuda.driver.CUgraph;
import jcuda.driver.CUgraphExec;
import jcuda.driver.CUstream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Copies, fills and host views, with a slow kernel in the way of whatever must be ordered. */
@EnabledIf(Gpu.AVAILABLE)
class TransferTest {
    private static final long SIZE = 8 * MIB;
    private static final long KERNEL_MICROS = 100_000;

    private final Gpu gpu = Gpu.enter();
    private final GpuPool pool = GpuPool.onDevice(0);
    private final GpuPool pinned = GpuPool.builder().memory(MemoryKind.PINNED_HOST).initialSize(2 * SIZE).build();
    private final CUstream first = gpu.stream();
    private final CUstream second = gpu.stream();
    private final GpuStream onFirst = pool.register(Gpu.handle(first));
    private final GpuStream onSecond = pool.register(Gpu.handle(second));
    private final BufferScope scope = pool.scope(onFirst);
    private final BufferScope hostScope = pinned.scope();

    @AfterEach
    void close() {
        assertThat(gpu.wrongWords()).isZero();
        scope.close();
        hostScope.close();
        pool.close();
        pinned.close();
    }

    private DeviceBuffer withPattern(DeviceBuffer buffer, long seed) {
        gpu.fill(first, buffer.address(), buffer.size(), seed);
        assertThat(gpu.wrongWords()).isZero();
        return buffer;
    }

    @ParameterizedTest
    @EnumSource
    void arraysMakeTheRoundTripOnMoreThreadsThanThereIsStagingFor(MemoryKind kind) {
        try (GpuPool any = GpuPool.builder().memory(kind).build()) {
            IntStream.range(0, 8).mapToObj(thread -> CompletableFuture.runAsync(() -> {
                long[] sent = new Random(thread).longs(thread * MIB + 1001).toArray();
                long[] received = new long[sent.length];
                try (DeviceBuffer buffer = any.buffer(8L * sent.length + 3)) {
                    buffer.copyFrom(sent, 0, sent.length, 3);
                    buffer.copyTo(received, 0, sent.length, 3);
                }
                assertThat(Arrays.mismatch(sent, received)).isEqualTo(-1);
            }, task -> new Thread(task).start())).toList().forEach(CompletableFuture::join);
        }
    }

    @Test
    void anArrayCopyWaitsForAKernelAndTheGarbageCollectorDoesNot() throws InterruptedException {
        DeviceBuffer buffer = scope.buffer(4 * SIZE);
        long[] array = new long[(int) (buffer.size() / Long.BYTES)];
        gpu.spin(first, 10 * KERNEL_MICROS);
        gpu.fill(first, buffer.address(), buffer.size(), 1);
        CompletableFuture<Void> copy = CompletableFuture.runAsync(() -> buffer.copyTo(array));
        Thread.sleep(50);
        WeakReference<Object> garbage = new WeakReference<>(new Object());
        System.gc();
        assertThat(garbage.refersTo(null) && gpu.isBusy(first)).isTrue();
        copy.join();
        DeviceBuffer other = scope.buffer(buffer.size());
        other.copyFrom(array);
        gpu.check(first, other.address(), other.size(), 1);
    }

    @ParameterizedTest
    @CsvSource({"true, false", "true, true", "false, true"})
    void aCopyFollowsBothBuffersStreamsAndAnotherStreamFollowsIt(boolean registered, boolean isGone) {
        CUstream own = gpu.stream();
        GpuStream onOwn = registered ? pool.register(Gpu.handle(own)) : GpuStream.of(Gpu.handle(own));
        DeviceBuffer source = scope.buffer(SIZE, onOwn);
        DeviceBuffer target = scope.buffer(SIZE);
        CUstream reader = gpu.stream();
        gpu.spin(own, KERNEL_MICROS);
        gpu.fill(own, source.address(), SIZE, 2);
        gpu.spin(first, registered ? KERNEL_MICROS / 2 : 2 * KERNEL_MICROS);
        gpu.fill(first, target.address(), SIZE, 3);
        if (isGone) {
            onOwn.close();
            cuStreamDestroy(own);
        }

        Transfer transfer = target.copyFrom(source, onSecond);
        transfer.awaitOn(GpuStream.of(Gpu.handle(reader)));
        gpu.check(reader, target.address(), SIZE, 2);
        // A stream that may be gone takes no event, so the copy has waited for the whole device.
        assertThat(gpu.isBusy(first)).isEqualTo(!isGone);
        transfer.await();
        assertThat(gpu.isBusy(first)).isFalse();
    }

    @Test
    void buffersThatAreClosedRightAfterACopyAreNotReusedAheadOfIt() {
        DeviceBuffer host = withPattern(hostScope.buffer(SIZE), 4);
        DeviceBuffer middle = scope.buffer(SIZE);
        DeviceBuffer target = scope.buffer(SIZE);
        gpu.spin(second, KERNEL_MICROS);
        middle.copyFrom(host, onSecond);
        target.copyFrom(middle, onSecond);
        host.close();
        middle.close();
        assertThat(gpu.isBusy(second)).as("nothing has waited").isTrue();
        for (int i = 0; i < 4; i++) {
            hostScope.buffer(SIZE).copyFrom(new byte[(int) SIZE]);
            scope.buffer(SIZE).fill((byte) 0);
        }
        gpu.check(second, target.address(), SIZE, 4);
    }

    @Test
    void copiesAndFillsOfTheSameBytesKeepTheirOrderAcrossStreams() {
        DeviceBuffer host = hostScope.buffer(4);
        DeviceBuffer device = scope.buffer(4);
        host.copyFrom(new byte[] {1, 2, 3, 4});
        gpu.spin(second, KERNEL_MICROS);
        device.copyFrom(host, onSecond);
        device.slice(1, 2).fill((byte) 9);
        host.copyFrom(new byte[4]);
        byte[] received = new byte[4];
        device.copyTo(received);
        assertThat(received).containsExactly(1, 9, 9, 4);
    }

    @Test
    void anUploadOverlapsAKernelOnAnotherStream() {
        DeviceBuffer host = withPattern(hostScope.buffer(SIZE), 5);
        DeviceBuffer device = scope.buffer(SIZE, onSecond);
        gpu.spin(first, 2 * KERNEL_MICROS);
        device.copyFrom(host).await();
        assertThat(gpu.isBusy(first)).isTrue();
        gpu.check(second, device.address(), SIZE, 5);
    }

    @ParameterizedTest
    @EnumSource(names = {"PINNED_HOST", "MANAGED"})
    void aHostViewSharesItsBytesWithKernelsAndOutlivesItsPool(MemoryKind kind) {
        LongBuffer view;
        DeviceBuffer device = withPattern(scope.buffer(SIZE), 6);
        try (GpuPool any = GpuPool.builder().memory(kind).build(); DeviceBuffer host = any.buffer(2 * SIZE)) {
            host.copyFrom(device).await();
            view = host.hostView().asLongBuffer();
            view.put(view.limit() / 2, view, 0, view.limit() / 2);
            gpu.check(first, host.address() + SIZE, SIZE, 6);
            device.copyFromAddress(host.address() + SIZE, SIZE, 0);
            gpu.check(first, device.address(), SIZE, 6);
        }
        System.gc();
        assertThat(view.put(0, view.get(2)).get(0)).isEqualTo(view.get(1) + 1);
    }

    @Test
    void deviceAndSimulatedMemoryAreRefusedWhereTheyCannotBeReached() {
        DeviceBuffer device = scope.buffer(SIZE);
        assertThatIllegalArgumentException().isThrownBy(() -> device.copyFromAddress(device.address(), SIZE, 0));
        assertThatIllegalArgumentException().isThrownBy(() -> device.copyToAddress(device.address(), 8, 0));
        try (GpuPool other = GpuPool.builder().simulated(1 << 30).build(); DeviceBuffer fake = other.buffer(8)) {
            assertThatIllegalArgumentException().isThrownBy(() -> device.copyFrom(fake));
        }
    }

    @Test
    void aCapturedCopyRunsAtEachLaunchOnMemoryThatItsScopesKeep() {
        DeviceBuffer host = withPattern(hostScope.buffer(SIZE), 7);
        DeviceBuffer target = scope.buffer(SIZE);
        try (GpuStream same = pinned.register(Gpu.handle(first)); CaptureScope hostCapture = pinned.beginCapture(same);
                CaptureScope capture = pool.beginCapture(onFirst)) {
            cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL);
            assertThatIllegalStateException().isThrownBy(target.copyFrom(host)::await);
            assertThatIllegalStateException().isThrownBy(() -> target.copyTo(ByteBuffer.allocate(8), 0));
            CUgraph graph = new CUgraph();
            cuStreamEndCapture(first, graph);
            capture.endCapture();
            hostCapture.endCapture();
            CUgraphExec executable = new CUgraphExec();
            cuGraphInstantiate(executable, graph, 0);

            host.close();
            for (int launch = 0; launch < 2; launch++) {
                withPattern(hostScope.buffer(SIZE), 8);
                target.fill((byte) 0);
                cuGraphLaunch(executable, first);
                gpu.check(first, target.address(), SIZE, 7);
            }
        }
    }
}
