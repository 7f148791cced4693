package io.lazyfree.examples;

import io.lazyfree.KernelHeap;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import jcuda.nvrtc.JNvrtc;
import jcuda.nvrtc.nvrtcProgram;
import jcuda.nvrtc.nvrtcResult;

/** Compiles a resource that includes {@code lazyfree.cuh} to PTX, which the driver finishes for its GPU. */
final class Kernels {
    private static final String HEADER = "lazyfree.cuh";

    /** The oldest architecture that CUDA 13 compiles for. */
    private static final String ARCHITECTURE = "--gpu-architecture=compute_75";

    private Kernels() {}

    static String withNvrtc(String name) throws IOException {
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
    static String withNvcc(String name) throws IOException, InterruptedException {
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
