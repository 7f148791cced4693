package io.lazyfree.tools;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.LongStream;
import org.jspecify.annotations.NullMarked;

/** Reads a trace for the benchmarks. It is in this package to reach the tools' reader. */
@NullMarked
public final class TraceSteps {
    private TraceSteps() {}

    /**
     * Returns pairs of a slot and a size, where size 0 frees the slot's block. Empty blocks, failures
     * and frees of blocks from before the trace are left out.
     */
    public static long[] read(Path file) throws IOException {
        LongStream.Builder steps = LongStream.builder();
        Map<Long, Integer> slots = new HashMap<>();
        Deque<Integer> vacant = new ArrayDeque<>();
        try (TraceReader reader = TraceReader.open(file)) {
            for (TraceRow row = reader.next(); row != null; row = reader.next()) {
                if (row.action() == TraceRow.Action.FAILURE || row.size() == 0) {
                    continue;
                }
                // An allocation at a live address means that the trace lacks its free.
                Integer freed = slots.remove(row.pointer());
                if (freed != null) {
                    steps.add(freed).add(0);
                    vacant.push(freed);
                }
                if (row.action() == TraceRow.Action.ALLOCATE) {
                    int slot = vacant.isEmpty() ? slots.size() : vacant.pop();
                    slots.put(row.pointer(), slot);
                    steps.add(slot).add(row.size());
                }
            }
        }
        return steps.build().toArray();
    }
}
