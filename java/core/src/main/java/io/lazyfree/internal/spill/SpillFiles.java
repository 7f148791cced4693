package io.lazyfree.internal.spill;

import io.lazyfree.ByteSize;
import io.lazyfree.internal.buffers.View;
import io.lazyfree.internal.spill.Entry.OnDisk;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;

/** A store's space on disk. It is thread-safe, and holds no file once its buffers have gone. */
final class SpillFiles {
    /** A file system lets one thread at a time write to a file. A single writer only ever uses the first. */
    private static final int FILES = 4;

    private final Path directory;
    private final List<SpillFile> files;
    private final AtomicLong used = new AtomicLong();

    /** Tries the directory now, since a lack of room is a bad time to learn that it cannot be written. */
    SpillFiles(Path place) {
        directory = place.toAbsolutePath();
        try {
            SpillFile.create(directory).close();
            // What a link leads to may be wiped too, and cannot be made again through the link.
            Path real = directory.toRealPath();
            files = Stream.generate(() -> new SpillFile(real)).limit(FILES).toList();
        } catch (IOException e) {
            throw new UncheckedIOException("cannot make a folder or a file for spills at " + directory + ": " + e, e);
        }
    }

    long used() {
        return used.get();
    }

    OnDisk write(View source) {
        try {
            OnDisk written = Collections.min(files, Comparator.comparingInt(SpillFile::writers)).write(source);
            used.addAndGet(source.size());
            return written;
        } catch (IOException e) {
            throw new UncheckedIOException(
                    "cannot spill " + ByteSize.format(source.size()) + " to " + directory + ": " + e, e);
        }
    }

    /** If it fails, the target may have been given a part of the range. */
    void read(OnDisk source, long start, Target target) {
        try {
            source.file().read(source, start, target);
        } catch (IOException e) {
            throw new UncheckedIOException("cannot read the spill file in " + directory + ": " + e, e);
        }
    }

    void delete(OnDisk place) {
        used.addAndGet(-place.range().size());
        place.file().release(place.range());
    }
}
