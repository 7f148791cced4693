package io.lazyfree.tasks;

import io.lazyfree.ByteSize;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.internal.loading.Afterlife;
import io.lazyfree.internal.observing.Logs;
import io.lazyfree.internal.spilling.FolderRemoval;
import io.lazyfree.tasks.Entry.OnDisk;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.lang.System.Logger.Level;
import java.lang.ref.Reference;
import java.nio.file.DirectoryStream;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.AclEntry;
import java.nio.file.attribute.AclEntryFlag;
import java.nio.file.attribute.AclEntryPermission;
import java.nio.file.attribute.AclEntryType;
import java.nio.file.attribute.AclFileAttributeView;
import java.nio.file.attribute.FileAttribute;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.CRC32C;

/**
 * A store's private folder, with a file of plain bytes for each buffer. It is thread-safe.
 *
 * <p>It uses no channels, which an interrupt would close in the middle of another task's spill.
 */
final class SpillFiles {
    private static final int CHUNK = 1 << 20;

    private final String pool;
    private final Path folder;
    /** It deletes the folder of a store that is never closed, even if this class loader goes with it. */
    private final Reference<?> will;
    private final AtomicLong numbers = new AtomicLong();
    private final AtomicLong used = new AtomicLong();

    SpillFiles(String pool, Path directory) {
        this.pool = pool;
        try {
            folder = Files.createTempDirectory(Files.createDirectories(directory), "lazyfree-spill-",
                    permissions(directory, "rwx------"));
            keepToOwner(folder);
        } catch (IOException e) {
            String reason =
                    e instanceof FileAlreadyExistsException ? e.getMessage() + " is not a directory" : e.toString();
            throw new UncheckedIOException("cannot make a folder for spill files in " + directory + ": " + reason, e);
        }
        will = Afterlife.run(this, (Runnable) Afterlife.apart(FolderRemoval.class, folder));
    }

    /** None on Windows, which refuses them. */
    private static FileAttribute<?>[] permissions(Path path, String text) {
        return path.getFileSystem().supportedFileAttributeViews().contains("posix")
                ? new FileAttribute<?>[] {PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString(text))}
                : new FileAttribute<?>[0];
    }

    /** On Windows a folder has an access list instead, which its files inherit. */
    private static void keepToOwner(Path folder) throws IOException {
        AclFileAttributeView access = Files.getFileAttributeView(folder, AclFileAttributeView.class);
        if (access != null) {
            access.setAcl(List.of(AclEntry.newBuilder().setType(AclEntryType.ALLOW).setPrincipal(access.getOwner())
                    .setPermissions(AclEntryPermission.values()).setFlags(AclEntryFlag.FILE_INHERIT).build()));
        }
    }

    long used() {
        return used.get();
    }

    /** Leaves no file behind if it fails. */
    OnDisk write(DeviceBuffer source) {
        long number = numbers.getAndIncrement();
        Path path = pathOf(number);
        boolean written = false;
        try {
            int checksum = copyTo(path, source);
            written = true;
            used.addAndGet(source.size());
            return new OnDisk(number, source.size(), checksum);
        } catch (IOException e) {
            throw new UncheckedIOException(
                    "cannot spill " + ByteSize.format(source.size()) + " to " + path + ": " + e, e);
        } finally {
            if (!written) {
                delete(path);
            }
        }
    }

    private static int copyTo(Path path, DeviceBuffer source) throws IOException {
        Files.createFile(path, permissions(path, "rw-------"));
        CRC32C checksum = new CRC32C();
        byte[] chunk = new byte[(int) Math.min(CHUNK, source.size())];
        try (RandomAccessFile file = new RandomAccessFile(path.toFile(), "rw")) {
            for (long offset = 0; offset < source.size(); offset += chunk.length) {
                int length = (int) Math.min(chunk.length, source.size() - offset);
                source.copyTo(chunk, 0, length, offset);
                checksum.update(chunk, 0, length);
                file.write(chunk, 0, length);
            }
        }
        return (int) checksum.getValue();
    }

    /** If it fails, the target holds anything, and must not be shown. */
    void read(OnDisk source, DeviceBuffer target) {
        Path path = pathOf(source.number());
        CRC32C checksum = new CRC32C();
        byte[] chunk = new byte[(int) Math.min(CHUNK, source.size())];
        try (RandomAccessFile file = new RandomAccessFile(path.toFile(), "r")) {
            if (file.length() != source.size()) {
                throw new IOException("it is damaged: it has " + file.length() + " bytes, not " + source.size());
            }
            for (long offset = 0; offset < source.size(); offset += chunk.length) {
                int length = (int) Math.min(chunk.length, source.size() - offset);
                file.readFully(chunk, 0, length);
                checksum.update(chunk, 0, length);
                target.copyFrom(chunk, 0, length, offset);
            }
            if ((int) checksum.getValue() != source.checksum()) {
                throw new IOException("it is damaged: its checksum is not that of the bytes written");
            }
        } catch (IOException e) {
            throw new UncheckedIOException("cannot read the spill file " + path + ": " + e, e);
        }
    }

    void delete(OnDisk file) {
        used.addAndGet(-file.size());
        delete(pathOf(file.number()));
    }

    /** A file that stays costs only space, and {@link #close} tries again. */
    private void delete(Path path) {
        try {
            Files.deleteIfExists(path);
        } catch (IOException e) {
            Logs.log(Level.WARNING, pool + ": cannot delete the spill file " + path, e);
        }
    }

    private Path pathOf(long number) {
        return folder.resolve(number + ".spill");
    }

    void close() {
        try {
            if (Files.exists(folder)) {
                try (DirectoryStream<Path> left = Files.newDirectoryStream(folder)) {
                    left.forEach(this::delete);
                }
                Files.delete(folder);
            }
            Afterlife.revoke(will);
        } catch (IOException e) {
            throw new UncheckedIOException("cannot delete the folder of spill files " + folder + ": " + e, e);
        }
    }
}
