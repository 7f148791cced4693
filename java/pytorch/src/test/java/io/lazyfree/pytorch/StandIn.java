package io.lazyfree.pytorch;

import java.nio.file.Path;

/** Calls the stand-in for libtorch. A stream is given by its id: 0, odd for libtorch's own, even for a lent one. */
final class StandIn {
    /** What a {@code c10::OutOfMemoryError} becomes. */
    static final class OutOfMemory extends RuntimeException {
        private static final long serialVersionUID = 1;

        OutOfMemory(String message) {
            super(message);
        }
    }

    private StandIn() {}

    static void load(String file) {
        System.load(Path.of(System.getProperty("stand.ins"), file).toString());
    }

    static native void select(int device, long stream);

    static native long allocate(long bytes);

    static native long lend(long address);

    static native long address(long tensor);

    static native int device(long tensor);

    static native void free(long tensor);

    static native void freeAtExit(long tensor);

    /** Allocates on a new thread, in a thread-local that outlasts libtorch's own, and waits for that thread to end. */
    static native void keepUntilThreadEnds(long bytes);

    static native long rawAllocate(long bytes);

    static native long rawAllocateOn(long bytes, long stream);

    static native void rawDelete(long address);

    static native void callRawDeleter(long address);

    static native void recordStream(long tensor, long stream);

    static native void emptyCache();

    static native long largestBlock();

    /** Returns 1000 for the runtime's plain copy, and 2000 plus the two ordinals as digits for its peer copy. */
    static native int copy(int toGpu, int fromGpu, boolean peerAccess);

    static native String name();

    static native boolean servesAnyDeviceCode();

    static native int liveErrors();

    static native void announceBegin(long graphPool);

    static native void announceEnd(long graphPool);

    static native void destroyGraph(long graphPool);

    static native void joinCapture(long stream, long capture);

    static native void leaveCapture(long capture);

    static native int idQueries(long stream);

    /** Allocates a tensor, frees it, and returns the address that it had. */
    static long temporary(long bytes) {
        long tensor = allocate(bytes);
        long address = address(tensor);
        free(tensor);
        return address;
    }
}
