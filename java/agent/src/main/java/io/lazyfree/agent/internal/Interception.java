package io.lazyfree.agent.internal;

import io.lazyfree.GpuPool;
import io.lazyfree.NativeInterop;
import io.lazyfree.internal.adapters.PoolOptions;
import io.lazyfree.internal.adapters.SharedPools;
import io.lazyfree.internal.jni.NativeLoader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;

/** The native library that serves the driver's allocation calls. It calls the methods that take an ordinal. */
final class Interception {
    private static volatile @Nullable Options options;
    private static volatile boolean hasServed;
    private static volatile boolean seesAllLaunches;

    private Interception() {}

    /** Returns the C function that gives the adapters their pools, unless there is no driver or no way to it. */
    static OptionalLong start(Options given) {
        options = given;
        try {
            new Loader().load();
            long findPool = connect();
            boolean isLate = isLoaded("libcuda.so.1");
            if (isLate) {
                Messages.warn("the agent came too late for the libraries that have loaded the CUDA driver already."
                        + " They keep their own memory, unless lazyfree's is the first agent");
            }
            byte[] excluded = String.join("\n", given.excluded()).getBytes(StandardCharsets.UTF_8);
            boolean hasDriver = intercept(excluded, isLate);
            seesAllLaunches = hasDriver && !isLate;
            return hasDriver ? OptionalLong.of(findPool) : OptionalLong.empty();
        } catch (UnsupportedOperationException | IllegalStateException e) {
            Messages.warn("native libraries keep their own GPU memory: " + e.getMessage());
            return OptionalLong.empty();
        }
    }

    static boolean isLoaded(String soname) {
        return isLoaded(soname.getBytes(StandardCharsets.UTF_8));
    }

    /** Whether every library's launches and copies can be held back. */
    static boolean seesAllLaunches() {
        return seesAllLaunches;
    }

    static void withLaunchesHeld(Runnable work) {
        holdLaunches();
        try {
            work.run();
        } finally {
            releaseLaunches();
        }
    }

    private static SharedPools pools() {
        return SharedPools.current().orElseThrow();
    }

    /** Returns 0 if the GPU gets no pool. */
    private static long handler(int ordinal) {
        try {
            long handler = Objects.requireNonNull(options).serves(ordinal)
                    ? NativeInterop.handlerPointer(pools().pool(ordinal)) : 0;
            hasServed |= handler != 0;
            return handler;
        } catch (RuntimeException e) {
            // Only building a pool shows that options contradict each other, or name a file that cannot be written.
            if (!hasServed && (e instanceof IllegalArgumentException || e instanceof UncheckedIOException)) {
                PoolOptions.stopJvm(e);
            }
            Messages.warn("GPU " + ordinal + " gets no pool: " + e.getMessage());
            return 0;
        }
    }

    private static long limit(int ordinal) {
        return pools().ifOpen(ordinal).map(GpuPool::limit).orElse(Long.MAX_VALUE);
    }

    private static long close(int ordinal) {
        pools().ifOpen(ordinal).ifPresent(GpuPool::close);
        return 0;
    }

    /** The blocks of a pool that is collected stay valid. */
    private static long abandon(int ordinal) {
        pools().forget(ordinal);
        return 0;
    }

    private static final class Loader extends NativeLoader {
        Loader() {
            super(Interception.class, "lazyfree_intercept", null);
        }

        @Override
        protected void link(String path) {
            System.load(path);
        }
    }

    private static native long connect();

    private static native void holdLaunches();

    private static native void releaseLaunches();

    private static native boolean isLoaded(byte[] soname);

    private static native boolean intercept(byte[] excluded, boolean isLate);
}
