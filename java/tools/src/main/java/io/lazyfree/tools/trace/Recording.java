package io.lazyfree.tools.trace;

import io.lazyfree.ByteSize;
import io.lazyfree.internal.options.PoolOption;
import io.lazyfree.tools.text.Text;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** What a trace says about the job and about itself. One of format 1 says nothing. */
public final class Recording {
    /** The host's pages may be the smallest, and the time limit cannot stop the one request that maps them all. */
    public static final long LARGEST_OVERFLOW = 512L << 30;

    private static final long NEWEST_FORMAT = 2;
    private static final String HEADROOM = PoolOption.HEADROOM.toString();

    /** The job's device, or its host for pinned memory, before the pool took any. */
    public record Device(String name, long totalBytes, long freeBytes) {
        /** The simulated device keeps a record of every page, so a file cannot choose a larger one. */
        public static final long LARGEST = 4L << 40;

        public boolean isTooLarge() {
            return Math.max(totalBytes, freeBytes) > LARGEST;
        }

        /** As much of it as a replay simulates. */
        public Device simulated() {
            return new Device(name, Math.min(totalBytes, LARGEST), Math.min(freeBytes, LARGEST));
        }
    }

    private long format = 1;
    private @Nullable String pool;
    private Map<String, String> options = Map.of();
    private long headroomBytes;
    private @Nullable Device device;
    private long earlierOperations = -1;
    private boolean ended;
    private boolean hasOtherOptions;

    void take(Mark mark) {
        switch (mark.kind()) {
            case "format" -> {
                format = Math.max(NEWEST_FORMAT, Mark.amount("format", mark.word(0)));
                ended = false;
            }
            case "pool" -> pool = pool == null ? mark.values().get("name") : pool;
            case "options" -> {
                if (options.isEmpty()) {
                    options = mark.values();
                    headroomBytes = options.containsKey(HEADROOM) ? mark.amount(HEADROOM) : 0;
                }
                hasOtherOptions |= !options.equals(mark.values());
            }
            case "device" -> device = device != null ? device
                    : new Device(mark.text("name"), mark.amount("totalBytes"), mark.amount("freeBytes"));
            case "before" -> earlierOperations = mark.amount("operations");
            case "end" -> ended = true;
            default -> { }
        }
    }

    public long format() {
        return format;
    }

    public Optional<String> pool() {
        return Optional.ofNullable(pool);
    }

    /** The pool's options by name, or none. */
    public Map<String, String> options() {
        return options;
    }

    /** Ask once a builder has accepted the options. */
    public boolean hasTooLargeOverflow() {
        return options.entrySet().stream().anyMatch(option -> PoolOption.isSpelling(option.getKey(),
                PoolOption.OVERFLOW.name()) && ByteSize.parse(option.getValue()) > LARGEST_OVERFLOW);
    }

    public long headroomBytes() {
        return headroomBytes;
    }

    public Optional<Device> device() {
        return Optional.ofNullable(device);
    }

    /** Whether the format has an end mark, and this trace lacks it. */
    public boolean isCutOff() {
        return format > 1 && !ended;
    }

    public boolean isDump() {
        return earlierOperations >= 0;
    }

    List<String> notes() {
        List<String> notes = new ArrayList<>();
        if (format > NEWEST_FORMAT) {
            notes.add("The trace has format " + format + ", of a later release. What is new in it was passed over.");
        }
        if (earlierOperations > 0) {
            notes.add("This dump lacks " + Text.count(earlierOperations, "earlier operation") + ", and begins with the"
                    + " blocks that they left live. Its peaks and limits are those of the rest.");
        }
        if (hasOtherOptions) {
            notes.add("The file holds recordings with different options; those of the first count.");
        }
        if (isCutOff()) {
            notes.add("The trace has no end mark: the job was killed or still runs, the disk was full, or the file was"
                    + " cut. Its last operations may be missing.");
        }
        return notes;
    }
}
