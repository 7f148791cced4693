package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import org.junit.jupiter.api.condition.OS;

/**
 * A user's native library, linked to another copy of {@code liblazyfree.so} than the JVM has loaded.
 * A method that gives a number gives the negated status when it fails.
 */
final class NativeClient {
    static final int OUT_OF_MEMORY = 1;
    static final int INVALID_STATE = 5;
    static final int CLOSED = 7;

    private static Path directory;

    private NativeClient() {}

    /** Compiles and loads the library, once for all test classes, and returns its folder. */
    static synchronized Path load() throws IOException, InterruptedException {
        String root = System.getProperty("project.root");
        assumeTrue(OS.LINUX.isCurrentOs(), "the native client is written for Linux");
        assumeTrue(root != null && Files.isDirectory(Path.of(System.getProperty("java.home"), "include")),
                "compiling the native client needs the sources and a JDK");
        if (directory == null) {
            Path made = Files.createTempDirectory("lazyfree-client");
            made.toFile().deleteOnExit();
            made.resolve("liblazyfree.so").toFile().deleteOnExit();
            made.resolve("libclient.so").toFile().deleteOnExit();
            compileAndLoad(Path.of(root), made);
            directory = made;
        }
        return directory;
    }

    private static void compileAndLoad(Path projectRoot, Path directory) throws IOException, InterruptedException {
        String arch = System.getProperty("os.arch").replace("amd64", "x86_64");
        try (InputStream library = GpuPool.class.getResourceAsStream("native/linux-" + arch + "/liblazyfree.so")) {
            Files.copy(Objects.requireNonNull(library, "the jar's library"), directory.resolve("liblazyfree.so"));
        }
        Path jni = Path.of(System.getProperty("java.home"), "include");
        Path client = directory.resolve("libclient.so");
        Process compiler = new ProcessBuilder("cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread",
                "-I" + jni, "-I" + jni.resolve("linux"), "-I" + projectRoot.resolve("rust/lazyfree-ffi/include"),
                projectRoot.resolve("java/core/src/test/c/native_client.c").toString(), "-o", client.toString(),
                "-L" + directory, "-llazyfree", "-Wl,-rpath," + directory).redirectErrorStream(true).start();
        String output = new String(compiler.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        assertThat(compiler.waitFor()).as(output).isZero();
        System.load(client.toString());
    }

    static native long allocate(long pool, long bytes);

    static native int free(long pool, long block);

    static native long liveBytes(long pool);

    static native int close(long pool);

    static native long deviceAlloc(long handler, long bytes, long stream);

    static native int deviceFree(long handler, long block, long bytes, long stream);

    /** Gives 0 if the thread, which the JVM does not know, is left attached to it. */
    static native long allocateOnANewThread(long pool, long bytes);

    static native void throwAndAllocate(long pool, long bytes, RuntimeException exception);

    /** The handler frees the last of these blocks at each asking. */
    static native int addHandler(long pool, long... blocks);

    static native int removeHandler(long pool);

    static native long beginCapture(long pool, long stream);

    static native int releaseCapture(long pool, long scope);

    static native long growable(long pool, long maxBytes);

    static native int resize(long pool, long buffer, long bytes);

    static native int sleep(long pool);

    static native int wake(long pool);

    static native String lastError();
}
