package io.lazyfree.internal.observe;

import io.lazyfree.GpuOutOfMemoryException;
import jdk.jfr.Category;
import jdk.jfr.DataAmount;
import jdk.jfr.Event;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.Timespan;

/**
 * JFR events. Loading an event class takes tens of milliseconds and needs a module that a runtime may
 * lack, so none is touched until a recording has been started.
 */
public final class FlightEvents {
    private static final boolean HAS_JFR = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

    private FlightEvents() {}

    public static boolean wanted() {
        return HAS_JFR && FlightRecorder.isInitialized();
    }

    public static void mapping(String pool, long grown, long remapped, long reserved, long nanos) {
        if (wanted() && grown > 0) {
            new Growth().report(pool, grown, reserved, nanos);
        }
        if (wanted() && remapped > 0) {
            new Remap().report(pool, remapped, reserved, nanos);
        }
    }

    public static void spill(String pool, long needed, boolean helped, long nanos) {
        if (wanted()) {
            Spill event = new Spill();
            event.pool = pool;
            event.neededBytes = needed;
            event.freedSomething = helped;
            event.handlerTime = nanos;
            event.commit();
        }
    }

    public static void outOfMemory(String pool, GpuOutOfMemoryException failure) {
        if (wanted()) {
            OutOfMemory event = new OutOfMemory();
            event.pool = pool;
            event.requestedBytes = failure.requestedBytes();
            event.liveBytes = failure.liveBytes();
            event.verdict = failure.verdict().name();
            event.report = failure.getMessage();
            event.commit();
        }
    }

    @Category("lazyfree")
    abstract static class OfPool extends Event {
        @Label("Pool") String pool = "";
    }

    abstract static class Mapping extends OfPool {
        @Label("Bytes") @DataAmount long bytes;
        @Label("Reserved Afterwards") @DataAmount long reservedBytes;
        @Label("Driver Time") @Timespan long driverTime;

        void report(String name, long mapped, long reserved, long nanos) {
            pool = name;
            bytes = mapped;
            reservedBytes = reserved;
            driverTime = nanos;
            commit();
        }
    }

    @Name("io.lazyfree.Growth")
    @Label("GPU Pool Growth")
    static final class Growth extends Mapping {}

    @Name("io.lazyfree.Remap")
    @Label("GPU Pool Remap")
    static final class Remap extends Mapping {}

    @Name("io.lazyfree.Spill")
    @Label("GPU Pool Spill")
    static final class Spill extends OfPool {
        @Label("Needed") @DataAmount long neededBytes;
        @Label("Freed Something") boolean freedSomething;
        @Label("Handler Time") @Timespan long handlerTime;
    }

    @Name("io.lazyfree.OutOfMemory")
    @Label("GPU Pool Out of Memory")
    static final class OutOfMemory extends OfPool {
        @Label("Requested") @DataAmount long requestedBytes;
        @Label("Live") @DataAmount long liveBytes;
        @Label("Verdict") String verdict = "";
        @Label("Report") String report = "";
    }
}
