package io.lazyfree.onnxruntime.internal;

import java.nio.file.Path;

/** Calls the stand-ins for ONNX Runtime and the driver. A stream is its handle, and 0 is none. */
final class StandIn {
    /** A stream of ONNX Runtime's that has no handle. */
    static final long PLACEHOLDER = -1;

    static {
        System.load(Path.of(System.getProperty("stand.ins"), "libstand_in.so").toString());
    }

    private StandIn() {}

    static native long api();

    /** Returns the one that is registered for a GPU, or 0. */
    static native long allocator(long api, long environment, int gpu);

    /** Throws {@link IllegalStateException} for a C++ exception. */
    static native long allocate(long allocator, long bytes, long stream);

    static native void free(long allocator, long block);

    static native void run(long session, boolean secondGraph, Runnable work);

    static native void release(long session, Runnable work);

    static native void launch(long stream);

    static native boolean isBusy(long stream);

    static native int waitsForTheDevice();

    /** Any later use of the stream ends the process. */
    static native void destroy(long stream);

    static native void beginCapture(long stream);

    /** Returns whether the capture is unbroken. */
    static native boolean endCapture();

    static native void destroyGraph();
}
