package io.lazyfree.internal.options;

import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.internal.Facades;
import java.util.function.Consumer;

/**
 * Holds back the work of other libraries while a pool goes to sleep or wakes, from Java or from C. Only a pool that
 * has one offers the two in JMX.
 *
 * @param around runs what it is given once, on the calling thread, and passes on what that throws
 */
public record SleepGuard(Consumer<Runnable> around) {
    /** Its name among a builder's settings. */
    public static final String SETTING = "sleepGuard";

    /** Gives a guard to each pool that the builder builds from now on. */
    public static GpuPoolBuilder attach(GpuPoolBuilder builder, Consumer<Runnable> around) {
        Facades.unwrap(builder).put(SETTING, new SleepGuard(around));
        return builder;
    }
}
