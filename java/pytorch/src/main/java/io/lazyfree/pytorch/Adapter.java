package io.lazyfree.pytorch;

import io.lazyfree.GpuPool;
import io.lazyfree.NativeInterop;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/** The native library that stands between libtorch and the pools. */
final class Adapter {
    private static final String FILE_NAME = "liblazyfree_pytorch.so";
    private static final String DIRECTORY_PROPERTY = "lazyfree.tmpdir";

    private static boolean loaded;

    /** A pool that is collected serves native code no more. */
    private static @Nullable GpuPool[] installed = {};

    private Adapter() {}

    /** The index of a pool is the ordinal of its GPU. */
    static synchronized void install(@Nullable GpuPool... pools) {
        long[] handlers = new long[pools.length];
        for (int ordinal = 0; ordinal < pools.length; ordinal++) {
            GpuPool pool = pools[ordinal];
            handlers[ordinal] = pool == null ? 0 : NativeInterop.handlerPointer(pool);
        }
        if (!loaded) {
            load();
            loaded = true;
        }
        attach(handlers);
        installed = pools;
    }

    private static void load() {
        String platform = System.getProperty("os.name").equals("Linux")
                ? "linux-" + System.getProperty("os.arch").replace("amd64", "x86_64") : System.getProperty("os.name");
        String chosen = System.getProperty(DIRECTORY_PROPERTY, "");
        String parent = chosen.isBlank() ? System.getProperty("java.io.tmpdir") : chosen;
        try (InputStream library = Adapter.class.getResourceAsStream("native/" + platform + "/" + FILE_NAME)) {
            if (library == null) {
                throw new UnsupportedOperationException("this jar has no adapter for libtorch on " + platform);
            }
            loadCopy(library, Path.of(parent).toAbsolutePath());
        } catch (IOException | InvalidPathException | UnsatisfiedLinkError e) {
            throw new UnsupportedOperationException("cannot unpack and load the adapter for libtorch in " + parent
                    + " (" + e + "); set -D" + DIRECTORY_PROPERTY
                    + " to a directory that is writable and not mounted noexec", e);
        } catch (IllegalCallerException e) {
            throw new UnsupportedOperationException(
                    "this JVM denies native access; add io.lazyfree.pytorch to --enable-native-access", e);
        }
    }

    private static void loadCopy(InputStream library, Path parent) throws IOException {
        Path directory = Files.createTempDirectory(parent, "lazyfree-");
        Path file = directory.resolve(FILE_NAME);
        try {
            Files.copy(library, file);
            System.load(file.toString());
        } finally {
            file.toFile().delete();
            directory.toFile().delete();
        }
    }

    private static native void attach(long[] handlers);
}
