package io.lazyfree.tools.replay;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.replaying.Scene;
import io.lazyfree.tools.trace.Account;
import io.lazyfree.tools.trace.Failures.Failure;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Makes a failed request again in a pool that is laid out as the job's was. Replayed blocks land elsewhere than the
 * job's did, so a failure from pinned pages, or from a device that others took, would not come back without this.
 *
 * @param options those of the pool
 * @param deviceBytes the size of its simulated device
 * @param shared whether other processes hold as much of the device as they did when the job failed
 */
public record Stage(GpuPoolBuilder options, long deviceBytes, boolean shared) {
    private static final String HELD = "(freed but still in use)";
    private static final long ALIGNMENT = 256;

    /** Null if it finds room. Throws {@link IllegalArgumentException} if the layout does not fit these options. */
    @Nullable GpuOutOfMemoryException retry(Trace trace, Failure failure, Account.State state) {
        long notFree = Math.max(0, deviceBytes - state.freeBytes());
        Scene scene = new Scene(deviceBytes, shared ? Math.max(0, notFree - state.reservedBytes()) : 0);
        for (Account.Run run : state.pages()) {
            for (long page = 0; page < run.count(); page++) {
                scene.page(run.address() + page * run.size(), run.size());
            }
        }
        List<Step> live = trace.holdings().blocksAt(failure);
        for (Step block : live) {
            scene.block(block.pointer(), block.size(), Replay.handle(block), Replay.tag(trace, block));
        }
        long stream = Replay.handle(failure.step());
        List<Account.Run> held = state.pages().isEmpty()
                ? heldWithin(trace.holdings().peakBytes(), live, state) : heldOnPages(trace, live, state);
        held.forEach(block -> scene.block(block.address(), block.size(), stream, AllocationTag.of(HELD)));
        return scene.retry(options, failure.step().size(), stream);
    }

    /** Blocks that other threads freed during the attempt stood in its way, but were not all live at once. */
    private static List<Account.Run> heldOnPages(Trace trace, List<Step> live, Account.State state) {
        PinnedPages pages = new PinnedPages(state);
        for (Step block : live) {
            trace.timeLimit().check();
            pages.pin(block.pointer(), block.size());
        }
        return state.held().stream().filter(block -> {
            trace.timeLimit().check();
            return pages.pin(block.address(), block.size());
        }).toList();
    }

    /** Where the driver places blocks, only bytes count. */
    private static List<Account.Run> heldWithin(long peakBytes, List<Step> live, Account.State state) {
        Set<Long> addresses = live.stream().map(Step::pointer).collect(Collectors.toCollection(HashSet::new));
        long room = Math.max(peakBytes, state.reservedBytes())
                - live.stream().mapToLong(block -> padded(block.size())).sum();
        List<Account.Run> held = new ArrayList<>();
        for (Account.Run block : state.held()) {
            if (padded(block.size()) <= room && addresses.add(block.address())) {
                room -= padded(block.size());
                held.add(block);
            }
        }
        return held;
    }

    private static long padded(long size) {
        return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
}
