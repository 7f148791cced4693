package io.lazyfree.internal.loading;

import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Loads the native library, from the jar unless a property names a file.
 *
 * <p>It runs in a cold JVM, so it avoids lambdas, streams, channels and {@code createTempFile}, whose
 * first uses cost tens of milliseconds together.
 */
public final class NativeLoader {
    private static final String LIBRARY_PROPERTY = "lazyfree.library";
    private static final String DIRECTORY_PROPERTY = "lazyfree.tmpdir";
    private static final String FILE_NAME = System.mapLibraryName("lazyfree");

    private NativeLoader() {}

    /**
     * Loads the library, which the jar has in the folder {@code native} beside the anchor, and then starts it.
     * Throws {@link UnsupportedOperationException}, naming the cause, if either fails.
     */
    public static void load(Class<?> anchor, Runnable start) {
        String named = property(LIBRARY_PROPERTY);
        try {
            if (named == null) {
                loadCopy(readFromJar(anchor));
            } else {
                loadNamed(new File(named).getAbsoluteFile());
            }
            start.run();
        } catch (IOException | UnsatisfiedLinkError | NoSuchMethodError e) {
            String source = named == null ? "from the jar" : "from -D" + LIBRARY_PROPERTY + "=" + named;
            throw new UnsupportedOperationException("cannot load lazyfree's native library " + source + ": " + e, e);
        } catch (IllegalCallerException e) {
            Module module = NativeLoader.class.getModule();
            throw new UnsupportedOperationException("this JVM denies native access; start it with "
                    + "--enable-native-access=" + (module.isNamed() ? module.getName() : "ALL-UNNAMED"), e);
        }
    }

    /** An empty value, which an unset shell variable gives, counts as none. */
    private static @Nullable String property(String name) {
        String value = System.getProperty(name, "");
        return value.isBlank() ? null : value;
    }

    private static void loadNamed(File file) throws IOException {
        try {
            System.load(file.getPath());
        } catch (UnsatisfiedLinkError e) {
            // The JVM gives a file to one class loader only, and has no other way to say so.
            if (!String.valueOf(e.getMessage()).contains("in another classloader")) {
                throw e;
            }
            try (InputStream in = new FileInputStream(file)) {
                loadCopy(in.readAllBytes());
            }
        }
    }

    private static byte[] readFromJar(Class<?> anchor) throws IOException {
        String system = System.getProperty("os.name").toLowerCase(Locale.ROOT).split(" ")[0];
        String platform = system + "-" + System.getProperty("os.arch").replace("amd64", "x86_64");
        try (InputStream in = anchor.getResourceAsStream("native/" + platform + "/" + FILE_NAME)) {
            if (in == null) {
                throw new UnsupportedOperationException("this jar has no native library for " + platform
                        + "; build one there and name it with -D" + LIBRARY_PROPERTY);
            }
            return in.readAllBytes();
        }
    }

    private static void loadCopy(byte[] library) {
        List<String> failures = new ArrayList<>();
        for (String directory : directories()) {
            try {
                unpackAndLoad(library, Path.of(directory).toAbsolutePath());
                return;
            } catch (IOException | InvalidPathException | UnsatisfiedLinkError e) {
                failures.add(directory + " (" + describe(e) + ")");
            }
        }
        throw new UnsupportedOperationException("cannot unpack and load the native library in "
                + String.join(", nor in ", failures) + "; set -D" + DIRECTORY_PROPERTY
                + " to a directory that is writable and not mounted noexec, or -D" + LIBRARY_PROPERTY
                + " to a library installed for this system");
    }

    private static Set<String> directories() {
        String chosen = property(DIRECTORY_PROPERTY);
        if (chosen != null) {
            return Set.of(chosen);
        }
        Set<String> directories = new LinkedHashSet<>();
        for (String name : List.of("java.io.tmpdir", "user.home", "user.dir")) {
            String directory = property(name);
            if (directory != null) {
                directories.add(directory);
            }
        }
        return directories;
    }

    /** Each load gets a file of its own, so class loaders and JVMs never share one. */
    private static void unpackAndLoad(byte[] library, Path parent) throws IOException {
        File directory = createPrivateDirectory(parent).toFile();
        File file = new File(directory, FILE_NAME);
        try {
            try (OutputStream out = new FileOutputStream(file)) {
                out.write(library);
            }
            System.load(file.getPath());
        } catch (UnsatisfiedLinkError e) {
            // The linker says only that it failed to map a segment.
            if (file.setExecutable(true) && !file.canExecute()) {
                throw new IOException("mounted noexec", e);
            }
            throw e;
        } finally {
            // A loaded library no longer needs its name. Some file systems disagree, and get a second try.
            file.delete();
            if (!directory.delete()) {
                directory.deleteOnExit();
                file.deleteOnExit();
            }
        }
    }

    /** The name need not be secret: creating fails if it is taken, and no other user may enter. */
    private static Path createPrivateDirectory(Path parent) throws IOException {
        boolean posix = FileSystems.getDefault().supportedFileAttributeViews().contains("posix");
        for (long number = System.nanoTime();; number++) {
            Path directory = parent.resolve("lazyfree-" + Long.toHexString(number));
            try {
                return posix
                        ? Files.createDirectory(directory,
                                PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")))
                        : Files.createDirectory(directory);
            } catch (FileAlreadyExistsException e) {
                continue;
            }
        }
    }

    private static String describe(Throwable failure) {
        if (failure instanceof NoSuchFileException) {
            return "no such directory";
        }
        if (failure instanceof AccessDeniedException) {
            return "permission denied";
        }
        return String.valueOf(failure instanceof FileSystemException e ? e.getReason() : failure.getMessage());
    }
}
