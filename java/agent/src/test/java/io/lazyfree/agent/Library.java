package io.lazyfree.agent;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;

/** A native library that calls the stand-in driver. */
final class Library {
    static final Library FIRST = new Library("libfirst.so", false);
    static final Library SECOND = new Library("libsecond-1.2.so", false);
    static final Library NCCL = new Library("libnccl.so.2", false);
    static final Library XGBOOST = new Library("libxgboost4j8812345.so", false);

    static {
        System.load(Path.of(System.getProperty("stand.ins"), "libharness.so").toString());
    }

    private final String file;
    /** Whether its calls go through libcudart.so. */
    private final boolean hasSharedRuntime;

    private Library(String file, boolean hasSharedRuntime) {
        this.file = file;
        this.hasSharedRuntime = hasSharedRuntime;
    }

    /** Makes a GPU's primary context current, as the runtime does. */
    static long useGpu(int ordinal) {
        FIRST.call("cuInit", 0);
        long context = FIRST.get("cuDevicePrimaryCtxRetain", ordinal);
        FIRST.call("cuCtxPushCurrent_v2", context);
        return context;
    }

    static long entryPoint(String name) {
        return symbol("libcuda.so.1", name);
    }

    /** Calls one of the stand-in's functions for tests. */
    static int ask(String question, long... words) {
        return FIRST.call(question, words);
    }

    /** Returns the address of up to 16 words, the rest of which are 0. */
    static long memory(long... words) {
        return store(words);
    }

    static long text(String text) {
        long[] words = new long[8];
        ByteBuffer.allocate(64).put(text.getBytes(StandardCharsets.UTF_8)).clear().order(ByteOrder.nativeOrder())
                .asLongBuffer().get(words);
        return store(words);
    }

    Library throughSharedRuntime() {
        return new Library(file, true);
    }

    int call(String name, long... words) {
        return (int) callAt(entryPoint(name), words);
    }

    long callAt(long function, long... words) {
        return hasSharedRuntime
                ? invoke(symbol(file, "call"), symbol("libcudart.so.13", "call"), memory(function, memory(words)))
                : invoke(symbol(file, "call"), function, memory(words));
    }

    /** Makes a call that must succeed, and whose first argument is its output. */
    long get(String name, long... words) {
        long[] all = new long[words.length + 1];
        all[0] = memory();
        System.arraycopy(words, 0, all, 1, words.length);
        assertThat(call(name, all)).as(name).isZero();
        return load(all[0]);
    }

    long allocate(long bytes) {
        return get("cuMemAlloc_v2", bytes);
    }

    long allocateOnNativeThread(long context, long bytes) {
        long output = memory();
        assertThat((int) invokeOnNativeThread(symbol(file, "call"), entryPoint("cuCtxPushCurrent_v2"), memory(context),
                entryPoint("cuMemAlloc_v2"), memory(output, bytes))).isZero();
        return load(output);
    }

    long freeBytes() {
        return get("cuMemGetInfo_v2", memory());
    }

    static native long symbol(String library, String name);

    /** Has the process, as it ends, wait for a thread that makes this call for GPU 0. */
    static native void resetAtExit(long function);

    static native long load(long address);

    private static native long invoke(long call, long function, long words);

    private static native long invokeOnNativeThread(long call, long enter, long context, long function, long words);

    private static native long store(long[] words);
}
