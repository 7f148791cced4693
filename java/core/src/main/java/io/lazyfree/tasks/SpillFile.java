package io.lazyfree.tasks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.internal.buffers.Bridge;
import io.lazyfree.internal.spilling.UnnamedFile;
import io.lazyfree.tasks.Entry.OnDisk;
import io.lazyfree.tasks.FreeRanges.Range;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/** An unnamed file with a range of plain bytes for each buffer. It exists only while it has any, and is thread-safe. */
final class SpillFile {
    private static final int CHUNK = 1 << 20;
    /** A multiple of the block size of any likely file system, which takes back only whole blocks. */
    private static final long BLOCK = 64 << 10;

    private final Path directory;
    private final FreeRanges free = new FreeRanges();
    private final AtomicInteger writers = new AtomicInteger();
    /** Whoever has a range may use it without the lock, since it is closed only with the last range. */
    private volatile @Nullable UnnamedFile file;

    SpillFile(Path directory) {
        this.directory = directory;
    }

    /** Makes the directory first, since a cleaner of temporary files may have removed it. */
    static UnnamedFile create(Path directory) throws IOException {
        try {
            // An older JDK's createDirectories refuses a link to a directory.
            if (!Files.isDirectory(directory)) {
                Files.createDirectories(directory);
            }
            return Bridge.get().unnamedFile(directory);
        } catch (FileAlreadyExistsException e) {
            throw new IOException(e.getFile() + " is not a directory", e);
        }
    }

    int writers() {
        return writers.get();
    }

    /** Takes no space if it fails. */
    OnDisk write(DeviceBuffer source) throws IOException {
        Range range = reserve(source.size());
        writers.incrementAndGet();
        try {
            UnnamedFile target = Objects.requireNonNull(file);
            CRC32C checksum = new CRC32C();
            byte[] chunk = new byte[(int) Math.min(CHUNK, range.size())];
            for (long offset = 0; offset < range.size(); offset += chunk.length) {
                int length = (int) Math.min(chunk.length, range.size() - offset);
                source.copyTo(chunk, 0, length, offset);
                checksum.update(chunk, 0, length);
                target.write(range.start() + offset, chunk, length);
            }
            return new OnDisk(this, range, (int) checksum.getValue());
        } catch (Throwable e) {
            release(range);
            throw e;
        } finally {
            writers.decrementAndGet();
        }
    }

    /** If it fails, the target holds anything, and must not be shown. */
    void read(Range range, int expectedChecksum, DeviceBuffer target) throws IOException {
        UnnamedFile source = Objects.requireNonNull(file);
        CRC32C checksum = new CRC32C();
        byte[] chunk = new byte[(int) Math.min(CHUNK, range.size())];
        for (long offset = 0; offset < range.size(); offset += chunk.length) {
            int length = (int) Math.min(chunk.length, range.size() - offset);
            source.read(range.start() + offset, chunk, length);
            checksum.update(chunk, 0, length);
            target.copyFrom(chunk, 0, length, offset);
        }
        if ((int) checksum.getValue() != expectedChecksum) {
            throw new IOException("it is damaged: its checksum is not that of the bytes written");
        }
    }

    private synchronized Range reserve(long size) throws IOException {
        if (file == null) {
            file = create(directory);
        }
        return free.take(size);
    }

    /** The space is given back under the lock, or the range might be another buffer's by then. */
    synchronized void release(Range range) {
        UnnamedFile open = Objects.requireNonNull(file);
        Range hole = free.giveBack(range);
        if (free.end() == 0) {
            file = null;
            open.close();
        } else if (free.end() == hole.start()) {
            open.truncate(free.end());
        } else {
            long start = Math.max(hole.start(), range.start() & -BLOCK);
            open.discard(start, Math.min(hole.end(), (range.end() + BLOCK - 1) & -BLOCK) - start);
        }
    }
}
