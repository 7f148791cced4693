package io.lazyfree;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.stream.Stream;

/** Loads the native library, from the jar unless a property names a file. */
final class NativeLoader {
    private static final String LIBRARY_PROPERTY = "lazyfree.library";
    private static final String DIRECTORY_PROPERTY = "lazyfree.tmpdir";

    private static volatile boolean loaded;

    private NativeLoader() {}

    /** Throws {@link UnsupportedOperationException}, naming the cause, if the library cannot be loaded. */
    static void load() {
        if (!loaded) {
            loadOnce();
        }
    }

    private static synchronized void loadOnce() {
        if (loaded) {
            return;
        }
        String file = System.getProperty(LIBRARY_PROPERTY);
        if (file == null) {
            loadFromJar();
        } else {
            try {
                System.load(Path.of(file).toAbsolutePath().toString());
            } catch (UnsatisfiedLinkError e) {
                throw new UnsupportedOperationException(
                        "cannot load the library that -D" + LIBRARY_PROPERTY + " names: " + e.getMessage(), e);
            }
        }
        Native.startLog();
        loaded = true;
    }

    private static void loadFromJar() {
        String arch = System.getProperty("os.arch").replace("amd64", "x86_64");
        String platform = System.getProperty("os.name").toLowerCase(Locale.ROOT).split(" ")[0] + "-" + arch;
        String resource = "native/" + platform + "/" + System.mapLibraryName("lazyfree");
        if (NativeLoader.class.getResource(resource) == null) {
            throw new UnsupportedOperationException("this jar has no native library for " + platform
                    + "; build one there and name it with -D" + LIBRARY_PROPERTY);
        }
        List<String> failures = new ArrayList<>();
        for (String directory : directories()) {
            try {
                unpackAndLoad(resource, Path.of(directory));
                return;
            } catch (IOException | UnsatisfiedLinkError e) {
                failures.add(directory + " (" + e + ")");
            }
        }
        throw new UnsupportedOperationException("cannot unpack and load the native library in "
                + String.join(", nor in ", failures) + "; set -D" + DIRECTORY_PROPERTY
                + " to a directory that is writable and not mounted noexec");
    }

    private static List<String> directories() {
        String chosen = System.getProperty(DIRECTORY_PROPERTY);
        if (chosen != null) {
            return List.of(chosen);
        }
        return Stream.of("java.io.tmpdir", "user.home", "user.dir").map(System::getProperty)
                .filter(Objects::nonNull).distinct().toList();
    }

    /** Each load gets a file of its own, so class loaders and JVMs never share one. */
    private static void unpackAndLoad(String resource, Path directory) throws IOException {
        Path file = Files.createTempFile(directory, "lazyfree-", System.mapLibraryName(""));
        try (InputStream in = NativeLoader.class.getResourceAsStream(resource)) {
            Files.write(file, in.readAllBytes());
            System.load(file.toAbsolutePath().toString());
        } finally {
            // A loaded library no longer needs its name, except on Windows.
            if (!file.toFile().delete()) {
                file.toFile().deleteOnExit();
            }
        }
    }
}
