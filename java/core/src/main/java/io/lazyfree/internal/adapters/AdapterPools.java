package io.lazyfree.internal.adapters;

import io.lazyfree.GpuPool;
import io.lazyfree.NativeInterop;
import io.lazyfree.internal.jni.NativeCleaner;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/**
 * The pools that a native adapter is given, as {@code pools_from_java} in {@code lazyfree-adapter} reads them.
 *
 * @param given those that a program has named
 * @param handlers an entry for each ordinal, which is 0 if that GPU has no pool among them
 * @param findPool 0, or the agent's C function that makes a pool at first use
 */
public record AdapterPools(List<GpuPool> given, long[] handlers, long findPool) {
    /** Throws {@link IllegalArgumentException} unless the pools are on different GPUs, none of them simulated. */
    public static AdapterPools ofRealGpus(String library, GpuPool... pools) {
        AdapterPools checked = of(library, pools);
        if (checked.given.stream().anyMatch(pool -> pool.device().driverVersion() == 0)) {
            throw new IllegalArgumentException(library + " cannot use the memory of a simulated device");
        }
        return checked;
    }

    /** Like {@link #ofRealGpus}, but takes simulated pools too. */
    public static AdapterPools of(String library, GpuPool... pools) {
        if (Objects.requireNonNull(pools, "pools").length == 0) {
            throw new IllegalArgumentException("give a pool for each GPU that " + library + " is to use");
        }
        long[] handlers = {};
        for (GpuPool pool : pools) {
            int ordinal = Objects.requireNonNull(pool, "pool").device().ordinal();
            handlers = Arrays.copyOf(handlers, Math.max(handlers.length, ordinal + 1));
            if (handlers[ordinal] != 0) {
                throw new IllegalArgumentException("two of the pools are on GPU " + ordinal);
            }
            handlers[ordinal] = NativeInterop.handlerPointer(pool);
        }
        return new AdapterPools(List.of(pools), handlers, 0);
    }

    public static AdapterPools ofAgent(int gpus, long findPool) {
        return new AdapterPools(List.of(), new long[gpus], findPool);
    }

    /** A pool that is collected serves native code no more, and the library outlasts this class loader. */
    public void keepUntilClosed() {
        if (!given.isEmpty()) {
            NativeCleaner.keepWhile(() -> given.stream().anyMatch(pool -> !pool.isClosed()));
        }
    }
}
