package io.lazyfree.pytorch;

import io.lazyfree.GpuPool;
import io.lazyfree.NativeInterop;
import io.lazyfree.internal.loading.Afterlife;
import io.lazyfree.internal.loading.NativeLoader;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** The native library that stands between libtorch and the pools. */
final class Adapter {
    private static boolean loaded;

    private Adapter() {}

    /** The index of a pool is the ordinal of its GPU. */
    static synchronized void install(@Nullable GpuPool... pools) {
        long[] handlers = new long[pools.length];
        for (int ordinal = 0; ordinal < pools.length; ordinal++) {
            GpuPool pool = pools[ordinal];
            handlers[ordinal] = pool == null ? 0 : NativeInterop.handlerPointer(pool);
        }
        if (!loaded) {
            new Loader().load();
            loaded = true;
        }
        attach(handlers);
        // A pool that is collected serves native code no more, and libtorch outlasts this class loader.
        Afterlife.keepWhile(() -> Arrays.stream(pools).anyMatch(pool -> pool != null && !pool.isClosed()));
    }

    private static final class Loader extends NativeLoader {
        Loader() {
            super(Adapter.class, "lazyfree_pytorch", null);
        }

        @Override
        protected void link(String path) {
            System.load(path);
        }
    }

    private static native void attach(long[] handlers);
}
