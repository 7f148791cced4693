package io.lazyfree.benchmarks;

import static jcuda.runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost;
import static jcuda.runtime.cudaMemcpyKind.cudaMemcpyHostToDevice;

import io.lazyfree.BufferScope;
import io.lazyfree.ByteSize;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.MemoryKind;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import jcuda.runtime.JCuda;
import jcuda.runtime.cudaStream_t;

/**
 * Times copies on GPU 0 beside JCuda's, which has memory of its own from {@code cudaMalloc} and
 * {@code cudaHostAlloc}. The two take turns, each copy is waited for, and each figure is a median.
 *
 * <p>Usage: {@code CopyRates [SIZE...]}.
 */
public final class CopyRates {
    private static final int WARM_UPS = 3;
    private static final int FEWEST_TURNS = 15;
    /** Short copies get more turns, up to this many bytes in all. */
    private static final long BYTES_PER_ROW = 256 << 20;

    private final int size;
    private final cudaStream_t theirStream = new cudaStream_t();
    private final Pointer theirDevice = new Pointer();
    private final Pointer theirPinned = new Pointer();

    private CopyRates(int size) {
        this.size = size;
    }

    public static void main(String[] args) {
        JCuda.setExceptionsEnabled(true);
        try (GpuPool device = GpuPool.onDevice(0);
                GpuPool pinned = GpuPool.builder().memory(MemoryKind.PINNED_HOST).build()) {
            System.out.println("Copies on the " + device.device().name());
            Tables.header("Copy", List.of("lazyfree, GB/s", "JCuda, GB/s", "Ratio"));
            for (String size : args.length > 0 ? args : new String[] {"256m", "16m", "4m", "64k"}) {
                new CopyRates(Math.toIntExact(ByteSize.parse(size))).run(device, pinned);
            }
        }
    }

    private void run(GpuPool devicePool, GpuPool pinnedPool) {
        JCuda.cudaStreamCreateWithFlags(theirStream, JCuda.cudaStreamNonBlocking);
        JCuda.cudaMalloc(theirDevice, size);
        JCuda.cudaHostAlloc(theirPinned, size, JCuda.cudaHostAllocDefault);
        long handle = new NativePointerObject(theirStream) {
            long handle() {
                return getNativePointer();
            }
        }.handle();
        try (GpuStream onDevice = devicePool.register(handle); GpuStream onHost = pinnedPool.register(handle);
                BufferScope scope = devicePool.scope(onDevice); DeviceBuffer pinned = pinnedPool.buffer(size, onHost)) {
            DeviceBuffer device = scope.buffer(size);
            arrays(device);
            ByteBuffer direct = ByteBuffer.allocateDirect(size);
            row("direct buffer, up", () -> device.copyFrom(direct.clear(), 0), () -> up(Pointer.to(direct)));
            row("direct buffer, down", () -> device.copyTo(direct.clear(), 0), () -> down(Pointer.to(direct)));
            row("pinned, up", () -> device.copyFrom(pinned).await(),
                    () -> queued(theirDevice, theirPinned, cudaMemcpyHostToDevice));
            row("pinned, down", () -> pinned.copyFrom(device).await(),
                    () -> queued(theirPinned, theirDevice, cudaMemcpyDeviceToHost));
        }
        JCuda.cudaFreeHost(theirPinned);
        JCuda.cudaFree(theirDevice);
        JCuda.cudaStreamDestroy(theirStream);
    }

    private void arrays(DeviceBuffer device) {
        float[] sent = new float[size / Float.BYTES];
        float[] received = new float[sent.length];
        for (int i = 0; i < sent.length; i++) {
            sent[i] = i;
        }
        row("float[], up", () -> device.copyFrom(sent), () -> up(Pointer.to(sent)));
        device.copyTo(received);
        if (!Arrays.equals(sent, received)) {
            throw new IllegalStateException("the array came back changed");
        }
        row("float[], down", () -> device.copyTo(received), () -> down(Pointer.to(received)));
    }

    private void up(Pointer host) {
        JCuda.cudaMemcpy(theirDevice, host, size, cudaMemcpyHostToDevice);
        // From pageable memory, it returns before the last bytes have arrived.
        JCuda.cudaStreamSynchronize(null);
    }

    private void down(Pointer host) {
        JCuda.cudaMemcpy(host, theirDevice, size, cudaMemcpyDeviceToHost);
    }

    private void queued(Pointer to, Pointer from, int kind) {
        JCuda.cudaMemcpyAsync(to, from, size, kind, theirStream);
        JCuda.cudaStreamSynchronize(theirStream);
    }

    private void row(String name, Runnable ours, Runnable theirs) {
        int turns = (int) Math.max(FEWEST_TURNS, BYTES_PER_ROW / size);
        List<Runnable> copies = List.of(ours, theirs);
        long[][] nanos = new long[copies.size()][turns];
        for (int turn = -WARM_UPS; turn < turns; turn++) {
            for (int who = 0; who < copies.size(); who++) {
                long start = System.nanoTime();
                copies.get(who).run();
                nanos[who][Math.max(turn, 0)] = System.nanoTime() - start;
            }
        }
        double[] rates = Arrays.stream(nanos)
                .mapToDouble(all -> (double) size / Arrays.stream(all).sorted().toArray()[turns / 2]).toArray();
        Tables.row(ByteSize.format(size) + " " + name, List.of(Tables.number("%.1f", rates[0]),
                Tables.number("%.1f", rates[1]), Tables.number("%.2f", rates[0] / rates[1])));
    }
}
