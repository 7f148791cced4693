package io.lazyfree.tools.replay;

import io.lazyfree.AllocationTag;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.replaying.Scene;
import io.lazyfree.tools.trace.Account;
import io.lazyfree.tools.trace.Failures.Failure;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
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

    /** Null if it finds room. Throws {@link IllegalArgumentException} if the layout does not fit these options. */
    @Nullable GpuOutOfMemoryException retry(Trace trace, Failure failure, Account.State state) {
        long notFree = Math.max(0, deviceBytes - state.freeBytes());
        Scene scene = new Scene(deviceBytes, shared ? Math.max(0, notFree - state.reservedBytes()) : 0);
        for (Account.Run run : state.pages()) {
            for (long page = 0; page < run.count(); page++) {
                scene.page(run.address() + page * run.size(), run.size());
            }
        }
        for (Step block : trace.holdings().blocksAt(failure)) {
            scene.block(block.pointer(), block.size(), Replay.handle(block), Replay.tag(trace, block));
        }
        long stream = Replay.handle(failure.step());
        state.held().forEach(block -> scene.block(block.address(), block.size(), stream, AllocationTag.of(HELD)));
        return scene.retry(options, failure.step().size(), stream);
    }
}
