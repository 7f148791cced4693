package io.lazyfree.internal.spilling;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Deletes the folder of a spill store that was collected. It is defined apart, and so keeps no app's class loader. */
public final class FolderRemoval implements Runnable {
    private final Path folder;

    public FolderRemoval(Path folder) {
        this.folder = folder;
    }

    @Override
    public void run() {
        try {
            try (DirectoryStream<Path> files = Files.newDirectoryStream(folder)) {
                for (Path file : files) {
                    Files.deleteIfExists(file);
                }
            }
            Files.delete(folder);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
