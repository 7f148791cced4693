package io.lazyfree.tools.trace;

import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.io.IOException;
import java.math.BigInteger;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * One device of a PyTorch memory snapshot as rows: the blocks from before its history, and then the history. A block
 * lives from {@code alloc} to {@code free_completed}, and an {@code oom} is a failure that reached the caller.
 */
final class Snapshot implements Rows {
    private static final int MOST_DEVICES = 256;

    /** PyTorch lists each entry, segment and block once. A pickle can name one any number of times. */
    private static final int MOST_REPEATS = 100_000;

    private final String file;
    private final TimeLimit timeLimit;
    private final List<?> history;
    private final CallSites sites = new CallSites();
    private final Deque<TraceRow> earlier = new ArrayDeque<>();
    private final List<String> notes = new ArrayList<>();
    private int position;

    private Snapshot(TraceFile source, List<?> histories, List<?> segments, @Nullable Integer wanted)
            throws IOException {
        this.file = source.name();
        this.timeLimit = source.timeLimit();
        SortedSet<Long> devices = new TreeSet<>();
        segments.forEach(segment -> devices.add(number(map(segment), "device", 0)));
        for (int device = 0; device < histories.size(); device++) {
            if (!historyOf(histories, device).isEmpty()) {
                devices.add((long) device);
            }
        }
        if (Math.max(histories.size(), devices.size()) > MOST_DEVICES) {
            throw new IllegalArgumentException("it has more than the limit of " + MOST_DEVICES + " devices");
        }
        if (wanted != null && !devices.contains((long) wanted)) {
            throw new TraceException(file, "the snapshot has nothing of device " + wanted + "; it has " + devices);
        }
        long device = wanted != null ? wanted : likeliest(devices, histories, segments);
        this.history = historyOf(histories, device);
        notes.add(history.isEmpty()
                ? "This PyTorch snapshot has no history, only the blocks that were live when it was taken. To record"
                        + " one, call torch.cuda.memory._record_memory_history() first."
                : "This is a PyTorch snapshot. Line numbers count the entries of its history, and a tag is the"
                        + " innermost line of Python outside torch.");
        if (devices.size() > 1) {
            notes.add("The snapshot has the devices " + devices + ". This is device " + device
                    + "; --snapshot-device chooses another.");
        }
        findEarlier(segments, device);
    }

    static Snapshot read(TraceFile file, @Nullable Integer device) throws IOException {
        PlainPickle.Loaded pickle = PlainPickle.read(file);
        Object root = pickle.root();
        // torch.cuda.memory_snapshot() gives the segments alone.
        boolean bare = root instanceof List<?> list && !list.isEmpty() && list.get(0) instanceof Map<?, ?> first
                && first.containsKey("blocks");
        Map<?, ?> parts = root instanceof Map<?, ?> map ? map : bare ? Map.of("segments", root) : Map.of();
        if (!parts.containsKey("segments") && !parts.containsKey("device_traces")) {
            throw new TraceException(file.name(),
                    "this is a Python pickle, but not a PyTorch memory snapshot: it has no segments or device_traces");
        }
        try {
            List<?> histories = list(parts.get("device_traces"));
            List<?> segments = list(parts.get("segments"));
            long listed = segments.size() + histories.stream().mapToLong(history -> list(history).size()).sum()
                    + segments.stream().mapToLong(segment -> list(map(segment).get("blocks")).size()).sum();
            if (listed > pickle.dictionaries() + MOST_REPEATS) {
                throw new IllegalArgumentException(
                        "it repeats its entries more than the limit of " + Text.count(MOST_REPEATS, "time"));
            }
            return new Snapshot(file, histories, segments, device);
        } catch (IllegalArgumentException e) {
            throw new TraceException(file.name(), "the snapshot cannot be read: " + e.getMessage());
        }
    }

    private static List<?> historyOf(List<?> histories, long device) {
        return device >= 0 && device < histories.size() ? list(histories.get((int) device)) : List.of();
    }

    /** The device that ran out of memory, or else the one that held the most, during its history or at the end. */
    private static long likeliest(SortedSet<Long> devices, List<?> histories, List<?> segments) {
        Set<Long> failed = new HashSet<>();
        Map<Long, Double> bytes = new HashMap<>();
        for (Object segment : segments) {
            double live = list(map(segment).get("blocks")).stream().map(Snapshot::map).filter(Snapshot::isLive)
                    .mapToDouble(Snapshot::claimedSize).sum();
            bytes.merge(number(map(segment), "device", 0), live, Double::sum);
        }
        for (long device : devices) {
            double live = 0;
            for (Object each : historyOf(histories, device)) {
                Object action = map(each).get("action");
                if ("oom".equals(action)) {
                    failed.add(device);
                } else if ("alloc".equals(action)) {
                    live += claimedSize(map(each));
                    bytes.merge(device, live, Math::max);
                } else if ("free_completed".equals(action) || "free".equals(action)) {
                    live = Math.max(0, live - claimedSize(map(each)));
                }
            }
        }
        return devices.stream().max(Comparator.<Long, Boolean>comparing(failed::contains)
                .thenComparingDouble(device -> bytes.getOrDefault(device, 0.0))
                .thenComparingInt(device -> historyOf(histories, device).size())).orElse(0L);
    }

    /** Only the sizes of the device that is chosen have to be right. */
    private static double claimedSize(Map<?, ?> owner) {
        return owner.get("size") instanceof Number size ? size.doubleValue() : 0;
    }

    private static boolean isLive(Map<?, ?> block) {
        return block.get("state") instanceof String state && state.startsWith("active");
    }

    /** Those are the blocks that the history frees, or that are live at its end, without its having made them. */
    private void findEarlier(List<?> segments, long device) throws TraceException {
        Set<Long> seen = new HashSet<>();
        for (int index = 0; index < history.size(); index++) {
            TraceRow row = row(index);
            if (row != null && row.action() != Action.FAILURE && seen.add(row.pointer())
                    && row.action() == Action.FREE) {
                // Its frames are those of the free, and say nothing of who made it.
                addEarlier(row.pointer(), row.size(), row.stream(), "");
            }
        }
        for (Object each : segments) {
            Map<?, ?> segment = map(each);
            if (number(segment, "device", 0) == device) {
                addUnseenBlocks(segment, seen);
            }
        }
        if (!earlier.isEmpty() && !history.isEmpty()) {
            notes.add("Before the history began, " + Text.size(earlier.stream().mapToLong(TraceRow::size).sum())
                    + " was live in " + Text.count(earlier.size(), "block") + ". The replay allocates those first.");
        }
    }

    private void addUnseenBlocks(Map<?, ?> segment, Set<Long> seen) {
        long next = number(segment, "address");
        for (Object each : list(segment.get("blocks"))) {
            timeLimit.check();
            Map<?, ?> block = map(each);
            long address = number(block, "address", next);
            next = address + number(block, "size");
            if (isLive(block) && seen.add(address)) {
                String key = number(block, "requested_size", 0) == 0 ? "size" : "requested_size";
                addEarlier(address, size(block, key, Action.ALLOCATE), number(segment, "stream", 0), sites.of(block));
            }
        }
    }

    private void addEarlier(long address, long size, long stream, String tag) {
        earlier.add(new TraceRow(TraceRow.EARLIER, 0, TraceRow.NO_TIME, Action.ALLOCATE, address, size, stream, tag));
    }

    @Override
    public @Nullable TraceRow next() throws IOException {
        TraceRow row = earlier.poll();
        while (row == null && position < history.size()) {
            row = row(position++);
        }
        return row;
    }

    /** Null for what concerns only PyTorch's own allocator. A block counts until other streams are done with it. */
    private @Nullable TraceRow row(int index) throws TraceException {
        timeLimit.check();
        try {
            Map<?, ?> entry = map(history.get(index));
            if (!(entry.get("action") instanceof String name)) {
                throw new IllegalArgumentException("it has no action");
            }
            Action action = switch (name) {
                case "alloc" -> Action.ALLOCATE;
                case "free_completed", "free" -> Action.FREE;
                case "oom" -> Action.FAILURE;
                default -> null;
            };
            return action == null ? null : new TraceRow(index + 1L, 0,
                    Math.max(TraceRow.NO_TIME, number(entry, "time_us", TraceRow.NO_TIME)), action,
                    action == Action.FAILURE ? 0 : number(entry, "addr"), size(entry, "size", action),
                    number(entry, "stream", 0), action == Action.FREE ? "" : sites.of(entry));
        } catch (IllegalArgumentException e) {
            throw new TraceException(file, "entry " + (index + 1) + " of the snapshot's history: " + e.getMessage());
        }
    }

    @Override
    public List<String> notes() {
        return notes;
    }

    private static Map<?, ?> map(@Nullable Object value) {
        if (value instanceof Map<?, ?> map) {
            return map;
        }
        throw new IllegalArgumentException("something else stands in place of a dictionary");
    }

    private static List<?> list(@Nullable Object value) {
        if (value == null || value instanceof List) {
            return value == null ? List.of() : (List<?>) value;
        }
        throw new IllegalArgumentException("something else stands in place of a list");
    }

    private static long size(Map<?, ?> owner, String key, Action action) {
        number(owner, key);
        return TraceCells.size(owner.get(key).toString(), action, ',');
    }

    private static long number(Map<?, ?> owner, String key, long otherwise) {
        return owner.get(key) == null ? otherwise : number(owner, key);
    }

    private static long number(Map<?, ?> owner, String key) {
        Object value = owner.get(key);
        if (value instanceof Integer || value instanceof Long
                || value instanceof BigInteger big && big.bitLength() <= Long.SIZE) {
            return ((Number) value).longValue();
        }
        throw new IllegalArgumentException(key + (value == null ? " is missing" : " is not a whole number of 64 bits"));
    }
}
