package io.lazyfree.internal.jni;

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
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Puts a library in a file for as long as it takes to load it. Like {@link NativeLoader}, it runs in a cold JVM. */
abstract class Unpacking {
    private static final String DIRECTORY_PROPERTY = "lazyfree.tmpdir";
    private static final String PREFIX = "lazyfree-";
    /** A directory that has been empty for this long is not about to be filled. */
    private static final long ABANDONED_MILLIS = 60_000;

    private final String fileName;
    private final byte[] library;
    private final @Nullable String fileProperty;

    Unpacking(String fileName, byte[] library, @Nullable String fileProperty) {
        this.fileName = fileName;
        this.library = library;
        this.fileProperty = fileProperty;
    }

    /** Loads the file, or throws {@link UnsatisfiedLinkError} to have the next directory tried. */
    abstract void use(File file);

    final void run() {
        List<String> failures = new ArrayList<>();
        for (String directory : directories()) {
            try {
                runIn(Path.of(directory).toAbsolutePath());
                return;
            } catch (IOException | InvalidPathException | UnsatisfiedLinkError e) {
                failures.add(directory + " (" + describe(e) + ")");
            }
        }
        throw new UnsupportedOperationException("cannot unpack and load " + fileName + " in "
                + String.join(", nor in ", failures) + "; set -D" + DIRECTORY_PROPERTY
                + " to a directory that is writable and not mounted noexec"
                + (fileProperty == null ? "" : ", or -D" + fileProperty + " to a library installed for this system"));
    }

    private static Set<String> directories() {
        String chosen = NativeLoader.property(DIRECTORY_PROPERTY);
        if (chosen != null) {
            return Set.of(chosen);
        }
        Set<String> directories = new LinkedHashSet<>();
        // On Windows the file outlasts the JVM, and would be left among the user's work.
        List<String> names = File.separatorChar == '\\' ? List.of("java.io.tmpdir", "user.home")
                : List.of("java.io.tmpdir", "user.home", "user.dir");
        for (String name : names) {
            String directory = NativeLoader.property(name);
            if (directory != null) {
                directories.add(directory);
            }
        }
        return directories;
    }

    /** Each load gets a file of its own, so class loaders and JVMs never share one. */
    private void runIn(Path parent) throws IOException {
        File directory = createPrivateDirectory(parent).toFile();
        File file = new File(directory, fileName);
        try {
            InputStream guard = write(file);
            try (guard) {
                use(file);
            }
        } catch (UnsatisfiedLinkError e) {
            // The linker says only that it failed to map a segment.
            if (file.setExecutable(true) && !file.canExecute()) {
                throw new IOException("mounted noexec", e);
            }
            throw e;
        } finally {
            // A loaded library no longer needs its name. Windows keeps the file, and NFS the directory.
            boolean keepsFilesInUse = !file.delete();
            if (!directory.delete()) {
                sweep(parent.toFile(), keepsFilesInUse);
            }
        }
    }

    /** Returns the file open for reading. Since it has been open all along, no sweep can have deleted it. */
    private InputStream write(File file) throws IOException {
        try (OutputStream out = new FileOutputStream(file)) {
            out.write(library);
            return new FileInputStream(file);
        }
    }

    /** Deletes what JVMs that have ended could not. */
    private void sweep(File parent, boolean keepsFilesInUse) {
        Pattern ours = Pattern.compile(PREFIX + "[0-9a-f]+");
        String[] names = parent.list();
        for (String name : names == null ? new String[0] : names) {
            File directory = new File(parent, name);
            if (ours.matcher(name).matches() && Files.isDirectory(directory.toPath(), LinkOption.NOFOLLOW_LINKS)
                    && (keepsFilesInUse && new File(directory, fileName).delete()
                            || System.currentTimeMillis() - directory.lastModified() > ABANDONED_MILLIS)) {
                directory.delete();
            }
        }
    }

    /** The name need not be secret: creating fails if it is taken, and no other user may enter. */
    private static Path createPrivateDirectory(Path parent) throws IOException {
        boolean posix = FileSystems.getDefault().supportedFileAttributeViews().contains("posix");
        for (long number = System.nanoTime();; number++) {
            Path directory = parent.resolve(PREFIX + Long.toHexString(number));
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
