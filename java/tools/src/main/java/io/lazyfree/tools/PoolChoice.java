package io.lazyfree.tools;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.jni.Native;
import io.lazyfree.internal.options.PoolOption;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.replay.Stage;
import io.lazyfree.tools.trace.Recording;
import io.lazyfree.tools.trace.Trace;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The pool for a replay: the job's, if the trace describes it, with the flags laid over it. */
final class PoolChoice {
    static final String NAME = "replay";

    /** These change how much room there is. With any other, the job's blocks would have lain elsewhere. */
    private static final Set<PoolOption> ROOM = Set.of(PoolOption.SIMULATED, PoolOption.LIMIT, PoolOption.HEADROOM);

    private final PoolFlags flags;
    private final Trace trace;
    private final Map<String, String> recorded;
    private final Recording.@Nullable Device device;

    PoolChoice(PoolFlags flags, Trace trace) {
        this.flags = flags;
        this.trace = trace;
        this.recorded = trace.recording().options();
        this.device = recorded.isEmpty() ? null
                : trace.recording().device().map(Recording.Device::simulated).orElse(null);
    }

    boolean knowsJob() {
        return device != null;
    }

    boolean isSimulated() {
        return flags.has(PoolOption.SIMULATED) || knowsJob() && !flags.has(PoolOption.DEVICE);
    }

    GpuPoolBuilder builder() {
        // The trace has the ticks of the job's timer, so the replay needs none of its own.
        GpuPoolBuilder builder = GpuPool.builder().name(NAME).idleTimeout(Duration.ZERO);
        try {
            PoolOption.applyRecorded(builder, recorded);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(trace.name() + ": the recorded " + e.getMessage(), e);
        }
        if (trace.recording().hasTooLargeOverflow()) {
            builder.overflow(Recording.LARGEST_OVERFLOW);
        }
        if (device != null && isSimulated()) {
            // A job that held more than was free at its start must have seen others leave.
            builder.simulated(trace.holdings().peakBytes() > device.freeBytes() || device.freeBytes() == 0
                    ? device.totalBytes() : device.freeBytes());
        }
        return flags.applyTo(builder);
    }

    GpuPool build() {
        GpuPoolBuilder builder = builder();
        // Once the library is there, only the options can be what a simulated device does not support.
        Native.load();
        try {
            return builder.build();
        } catch (IllegalArgumentException e) {
            throw wrongOptions(e);
        } catch (UnsupportedOperationException e) {
            throw isSimulated() ? wrongOptions(e) : e;
        }
    }

    private IllegalArgumentException wrongOptions(RuntimeException refusal) {
        String origin = recorded.isEmpty() ? "" : " (options that no flag gives are those in " + trace.name() + ")";
        return new IllegalArgumentException(refusal.getMessage() + origin, refusal);
    }

    /** How to replay on a pool from {@link #build}. */
    Replay.Mode mode(GpuPool pool) {
        if (device == null || !isSimulated()) {
            return Replay.Mode.of(isSimulated() ? Replay.Streams.SIMULATED : Replay.Streams.DEFAULT_ONLY);
        }
        boolean keepsLayout = flags.given().entrySet().stream().allMatch(flag -> ROOM.contains(flag.getKey())
                || PoolOption.isSpelling(flag.getValue(), recorded.getOrDefault(flag.getKey().toString(), "")));
        boolean jobsDevice = !flags.has(PoolOption.SIMULATED);
        Stage stage = new Stage(builder(), jobsDevice ? device.totalBytes() : pool.device().totalBytes(), jobsDevice);
        return new Replay.Mode(Replay.Streams.SIMULATED, flags.given().isEmpty(), keepsLayout ? stage : null);
    }
}
