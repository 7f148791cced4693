package io.lazyfree;

import io.lazyfree.internal.observe.FlightEvents;
import io.lazyfree.internal.spilling.Failure;
import io.lazyfree.internal.spilling.Wanted;
import org.jspecify.annotations.Nullable;

/**
 * The one way by which a request from Java comes to count as a failure.
 *
 * @param report the driver's error, if the pool could not even be described
 * @param budget the budget that refused the request, unless the pool did
 */
record FailedRequest(NativePool pool, Wanted wanted, RuntimeException report, @Nullable String budget)
        implements Failure {
    @Override
    public void record() {
        if (report instanceof GpuOutOfMemoryException noRoom) {
            String dump = pool.fail(wanted, noRoom, budget);
            if (dump != null) {
                noRoom.nameDump(dump);
            }
            FlightEvents.outOfMemory(pool.name(), noRoom);
        }
    }
}
