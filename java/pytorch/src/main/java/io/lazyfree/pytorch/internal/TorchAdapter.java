package io.lazyfree.pytorch.internal;

import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.internal.jni.NativeLoader;

/** The native library that stands between libtorch and the pools. */
public final class TorchAdapter {
    private static boolean loaded;

    private TorchAdapter() {}

    public static synchronized void install(AdapterPools pools) {
        if (!loaded) {
            new Loader().load();
            loaded = true;
        }
        attach(pools.handlers(), pools.findPool());
        pools.keepUntilClosed();
    }

    private static final class Loader extends NativeLoader {
        Loader() {
            super(TorchAdapter.class, "lazyfree_pytorch", null);
        }

        @Override
        protected void link(String path) {
            System.load(path);
        }
    }

    private static native void attach(long[] handlers, long findPool);
}
