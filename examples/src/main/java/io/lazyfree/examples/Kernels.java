package io.lazyfree.examples;

import static jcuda.driver.JCudaDriver.cuCtxSetCurrent;
import static jcuda.driver.JCudaDriver.cuDeviceGet;
import static jcuda.driver.JCudaDriver.cuDevicePrimaryCtxRetain;
import static jcuda.driver.JCudaDriver.cuLaunchKernel;
import static jcuda.driver.JCudaDriver.cuModuleGetFunction;
import static jcuda.driver.JCudaDriver.cuModuleLoadData;

import io.lazyfree.KernelHeap;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUfunction;
import jcuda.driver.CUmodule;
import jcuda.driver.CUstream;
import jcuda.driver.JCudaDriver;
import jcuda.nvrtc.JNvrtc;
import jcuda.nvrtc.nvrtcProgram;
import jcuda.nvrtc.nvrtcResult;
import org.jspecify.annotations.Nullable;

/** Compiles and launches the examples' kernels, which may include {@code lazyfree.cuh}. */
final class Kernels {
    private static final String HEADER = "lazyfree.cuh";
    private static final int THREADS_PER_BLOCK = 256;

    /** The oldest architecture that CUDA 13 compiles for. */
    private static final String ARCHITECTURE = "--gpu-architecture=compute_75";

    private Kernels() {}

    /** A pool's memory belongs to its device's primary context, so the kernels run there. */
    static void enterPrimaryContext() {
        JCudaDriver.setExceptionsEnabled(true);
        CUdevice device = new CUdevice();
        CUcontext context = new CUcontext();
        cuDeviceGet(device, 0);
        cuDevicePrimaryCtxRetain(context, device);
        cuCtxSetCurrent(context);
    }

    /** Compiles a resource to PTX as the command line asks, and has the driver finish that for GPU 0. */
    static CUmodule load(String name, String[] args) throws IOException, InterruptedException {
        boolean useNvcc = List.of(args).equals(List.of("--nvcc"));
        if (args.length > 0 && !useNvcc) {
            throw new IllegalArgumentException("the only option is --nvcc, but got " + List.of(args));
        }
        enterPrimaryContext();
        CUmodule module = new CUmodule();
        cuModuleLoadData(module, useNvcc ? withNvcc(name) : withNvrtc(name));
        return module;
    }

    static CUfunction function(CUmodule module, String name) {
        CUfunction kernel = new CUfunction();
        cuModuleGetFunction(kernel, module, name);
        return kernel;
    }

    /** The threads must fill whole blocks, and each argument is a 64-bit value. */
    static void launch(CUfunction kernel, int threads, @Nullable CUstream stream, long... arguments) {
        Pointer[] values = Arrays.stream(arguments).mapToObj(it -> Pointer.to(new long[] {it})).toArray(Pointer[]::new);
        cuLaunchKernel(kernel, threads / THREADS_PER_BLOCK, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, stream,
                Pointer.to(values), null);
    }

    private static String withNvrtc(String name) throws IOException {
        nvrtcProgram program = new nvrtcProgram();
        JNvrtc.nvrtcCreateProgram(
                program, source(name), name, 1, new String[] {KernelHeap.header()}, new String[] {HEADER});
        try {
            String[] text = new String[1];
            if (JNvrtc.nvrtcCompileProgram(program, 1, new String[] {ARCHITECTURE}) != nvrtcResult.NVRTC_SUCCESS) {
                JNvrtc.nvrtcGetProgramLog(program, text);
                throw new IOException("NVRTC could not compile " + name + ":\n" + text[0]);
            }
            JNvrtc.nvrtcGetPTX(program, text);
            return text[0];
        } finally {
            JNvrtc.nvrtcDestroyProgram(program);
        }
    }

    /** For a machine whose NVRTC is of another major version than JCuda was built for. */
    private static String withNvcc(String name) throws IOException, InterruptedException {
        Path directory = Files.createTempDirectory("kernels");
        Path header = directory.resolve(HEADER);
        Path source = directory.resolve(name);
        Path ptx = directory.resolve("kernels.ptx");
        try {
            Files.writeString(header, KernelHeap.header());
            Files.writeString(source, source(name));
            ProcessBuilder nvcc = new ProcessBuilder("nvcc", "--ptx", ARCHITECTURE, "-o", ptx.toString(), name);
            if (nvcc.directory(directory.toFile()).inheritIO().start().waitFor() != 0) {
                throw new IOException("nvcc could not compile " + name);
            }
            return Files.readString(ptx);
        } finally {
            for (Path path : new Path[] {header, source, ptx, directory}) {
                Files.deleteIfExists(path);
            }
        }
    }

    private static String source(String name) throws IOException {
        try (InputStream in = Objects.requireNonNull(Kernels.class.getResourceAsStream(name), name)) {
            return new String(in.readAllBytes(), StandardCharsets.UTF_8);
        }
    }
}
