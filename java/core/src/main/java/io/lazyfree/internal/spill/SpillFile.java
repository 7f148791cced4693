package io.lazyfree.internal.spill;

import io.lazyfree.internal.buffers.Copies;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.jni.NativeFile;
import io.lazyfree.internal.spill.Entry.OnDisk;
import io.lazyfree.internal.spill.FreeRanges.Range;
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
    /** What one checksum covers, and so the least that is read for a range. It divides a chunk. */
    private static final int SECTOR = 64 << 10;
    /** A multiple of the block size of any likely file system, which takes back only whole blocks. */
    private static final long BLOCK = 64 << 10;

    private final Path directory;
    private final FreeRanges free = new FreeRanges();
    private final AtomicInteger writers = new AtomicInteger();
    /** Whoever has a range may use it without the lock, since it is closed only with the last range. */
    private volatile @Nullable NativeFile file;

    SpillFile(Path directory) {
        this.directory = directory;
    }

    /** Makes the directory first, since a cleaner of temporary files may have removed it. */
    static NativeFile create(Path directory) throws IOException {
        try {
            // An older JDK's createDirectories refuses a link to a directory.
            if (!Files.isDirectory(directory)) {
                Files.createDirectories(directory);
            }
            return new NativeFile(directory);
        } catch (FileAlreadyExistsException e) {
            throw new IOException(e.getFile() + " is not a directory", e);
        }
    }

    int writers() {
        return writers.get();
    }

    /** Takes no space if it fails. */
    OnDisk write(View source) throws IOException {
        Range range = reserve(source.size());
        writers.incrementAndGet();
        try {
            NativeFile target = Objects.requireNonNull(file);
            int[] checksums = new int[Math.toIntExact((range.size() + SECTOR - 1) / SECTOR)];
            byte[] chunk = new byte[(int) Math.min(CHUNK, range.size())];
            for (long offset = 0; offset < range.size(); offset += chunk.length) {
                int length = (int) Math.min(chunk.length, range.size() - offset);
                Copies.array(source, offset, chunk, Copies.Element.BYTE, 0, length, false);
                for (int at = 0; at < length; at += SECTOR) {
                    checksums[(int) ((offset + at) / SECTOR)] = checksum(chunk, at, length);
                }
                target.write(range.start() + offset, chunk, length);
            }
            return new OnDisk(this, range, checksums);
        } catch (Throwable e) {
            release(range);
            throw e;
        } finally {
            writers.decrementAndGet();
        }
    }

    /** The target is given only bytes that have been checked, but if the call fails it may have some of them. */
    void read(OnDisk place, long start, Target target) throws IOException {
        NativeFile source = Objects.requireNonNull(file);
        long end = start + target.size();
        long first = start & -SECTOR;
        long last = Math.min(place.range().size(), (end + SECTOR - 1) & -SECTOR);
        byte[] chunk = new byte[(int) Math.min(CHUNK, last - first)];
        for (long offset = first; offset < last; offset += chunk.length) {
            int length = (int) Math.min(chunk.length, last - offset);
            source.read(place.range().start() + offset, chunk, length);
            for (int at = 0; at < length; at += SECTOR) {
                if (checksum(chunk, at, length) != place.checksums()[(int) ((offset + at) / SECTOR)]) {
                    throw new IOException("it is damaged: its checksum is not that of the bytes written");
                }
            }
            long from = Math.max(start, offset);
            target.put(from - start, chunk, (int) (from - offset), (int) (Math.min(end, offset + length) - from));
        }
    }

    private static int checksum(byte[] chunk, int sectorStart, int chunkLength) {
        CRC32C checksum = new CRC32C();
        checksum.update(chunk, sectorStart, Math.min(SECTOR, chunkLength - sectorStart));
        return (int) checksum.getValue();
    }

    private synchronized Range reserve(long size) throws IOException {
        if (file == null) {
            file = create(directory);
        }
        return free.take(size);
    }

    /** The space is given back under the lock, or the range might be another buffer's by then. */
    synchronized void release(Range range) {
        NativeFile open = Objects.requireNonNull(file);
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
