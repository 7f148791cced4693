package io.lazyfree.gpu;

import static jcuda.driver.JCudaDriver.cuCtxSetCurrent;
import static jcuda.driver.JCudaDriver.cuCtxSynchronize;
import static jcuda.driver.JCudaDriver.cuDeviceGet;
import static jcuda.driver.JCudaDriver.cuDevicePrimaryCtxRetain;
import static jcuda.driver.JCudaDriver.cuInit;
import static jcuda.driver.JCudaDriver.cuLaunchKernel;
import static jcuda.driver.JCudaDriver.cuMemAlloc;
import static jcuda.driver.JCudaDriver.cuMemcpyDtoH;
import static jcuda.driver.JCudaDriver.cuMemsetD8;
import static jcuda.driver.JCudaDriver.cuModuleGetFunction;
import static jcuda.driver.JCudaDriver.cuModuleLoad;
import static jcuda.driver.JCudaDriver.cuStreamCreate;
import static jcuda.driver.JCudaDriver.cuStreamQuery;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.Gpus;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import jcuda.NativePointerObject;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUfunction;
import jcuda.driver.CUmodule;
import jcuda.driver.CUresult;
import jcuda.driver.CUstream;
import jcuda.driver.CUstream_flags;
import jcuda.driver.JCudaDriver;

/** The engine's side of a test: GPU 0's primary context, streams, and the kernels of kernels.cu. */
final class Gpu {
    static final long MIB = 1 << 20;
    static final String AVAILABLE = "io.lazyfree.gpu.Gpu#isAvailable";
    static final int BATCH = 32;

    private static Gpu instance;

    private final CUcontext context = new CUcontext();
    private final CUfunction spin = new CUfunction();
    private final CUfunction work = new CUfunction();
    private final CUdeviceptr wrong = new CUdeviceptr();

    private Gpu() throws IOException, InterruptedException {
        JCudaDriver.setExceptionsEnabled(true);
        cuInit(0);
        CUdevice device = new CUdevice();
        cuDeviceGet(device, 0);
        cuDevicePrimaryCtxRetain(context, device);
        cuCtxSetCurrent(context);
        CUmodule module = new CUmodule();
        cuModuleLoad(module, compileKernels().toString());
        cuModuleGetFunction(spin, module, "spin");
        cuModuleGetFunction(work, module, "work");
        cuMemAlloc(wrong, Long.BYTES);
        // The first launch of a kernel loads it, which waits for the device.
        spin(null, 0);
        fill(null, 0, 0, 0);
        wrongWords();
    }

    private static Path compileKernels() throws IOException, InterruptedException {
        Path source = Files.createTempFile("kernels", ".cu");
        Path binary = Files.createTempFile("kernels", ".cubin");
        source.toFile().deleteOnExit();
        binary.toFile().deleteOnExit();
        try (InputStream in = Gpu.class.getResourceAsStream("/kernels.cu")) {
            Files.write(source, in.readAllBytes());
        }
        ProcessBuilder nvcc = new ProcessBuilder("nvcc", "-arch=native", "-cubin", source + "", "-o", binary + "");
        if (nvcc.inheritIO().start().waitFor() != 0) {
            throw new IOException("nvcc failed");
        }
        return binary;
    }

    static boolean isAvailable() {
        return Gpus.whyUnavailable().isEmpty();
    }

    /** Also makes the context current on this thread. */
    static synchronized Gpu enter() {
        try {
            instance = instance == null ? new Gpu() : instance;
        } catch (IOException | InterruptedException e) {
            throw new IllegalStateException(e);
        }
        cuCtxSetCurrent(instance.context);
        return instance;
    }

    static long handle(NativePointerObject object) {
        return new NativePointerObject(object) {
            long value() {
                return getNativePointer();
            }
        }.value();
    }

    static CUdeviceptr pointer(long address) {
        return new CUdeviceptr().withByteOffset(address);
    }

    /** Frees so many blocks that a registered stream skips its events, unless another needs its memory meanwhile. */
    static void makeHot(GpuPool pool, GpuStream stream, long size) {
        for (int i = 0; i < 1100; i++) {
            pool.free(pool.allocate(size, stream), stream);
        }
    }

    /** Runs a class's main method in a JVM of its own. */
    static Process spawn(Class<?> main, String... arguments) throws IOException {
        List<String> command = new ArrayList<>(List.of(Path.of(System.getProperty("java.home"), "bin", "java") + ""));
        // JCuda unpacks its libraries under fixed names, and a JVM that maps one half written dies of it.
        Path folder = Files.createTempDirectory("lazyfree-gpu-");
        command.add("-Djava.io.tmpdir=" + folder);
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
        command.addAll(List.of(arguments));
        Runtime.getRuntime().addShutdownHook(new Thread(() -> delete(folder.toFile())));
        return new ProcessBuilder(command).redirectErrorStream(true).start();
    }

    private static void delete(File file) {
        Stream.ofNullable(file.listFiles()).flatMap(Stream::of).forEach(Gpu::delete);
        file.delete();
    }

    /** A stream that does not order itself against the legacy one. */
    CUstream stream() {
        return newStream();
    }

    /** For a thread that has a context, and no use for the kernels. */
    static CUstream newStream() {
        CUstream stream = new CUstream();
        cuStreamCreate(stream, CUstream_flags.CU_STREAM_NON_BLOCKING);
        return stream;
    }

    boolean isBusy(CUstream stream) {
        JCudaDriver.setExceptionsEnabled(false);
        int code = cuStreamQuery(stream);
        JCudaDriver.setExceptionsEnabled(true);
        return code == CUresult.CUDA_ERROR_NOT_READY;
    }

    void spin(CUstream stream, long micros) {
        cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, Pointer.to(Pointer.to(new long[] {micros * 1000})), null);
    }

    void fill(CUstream stream, long address, long bytes, long seed) {
        run(stream, List.of(new long[] {address, bytes / Long.BYTES, seed << 1}));
    }

    void check(CUstream stream, long address, long bytes, long seed) {
        run(stream, List.of(new long[] {address, bytes / Long.BYTES, seed << 1 | 1}));
    }

    /** Launches up to {@link #BATCH} of the kernel's jobs at once. */
    void run(CUstream stream, List<long[]> jobs) {
        long[] batch = new long[1 + 3 * BATCH];
        batch[0] = handle(wrong);
        for (int i = 0; i < jobs.size(); i++) {
            System.arraycopy(jobs.get(i), 0, batch, 1 + 3 * i, 3);
        }
        cuLaunchKernel(work, 16, jobs.size(), 1, 512, 1, 1, 0, stream, Pointer.to(Pointer.to(batch)), null);
    }

    /** Waits for the device, and returns how many words the checks found wrong since the last call. */
    long wrongWords() {
        long[] count = {0};
        cuCtxSynchronize();
        cuMemcpyDtoH(Pointer.to(count), wrong, Long.BYTES);
        cuMemsetD8(wrong, (byte) 0, Long.BYTES);
        cuCtxSynchronize();
        return count[0];
    }
}
