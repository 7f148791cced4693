package io.lazyfree.internal.buffers;

import io.lazyfree.internal.jni.Native;
import org.jspecify.annotations.Nullable;

/** One try to allocate has failed. Unlike the report it costs next to nothing, and it never reaches a user. */
public class NoRoom extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final long neededBytes;
    private final boolean injected;
    private @Nullable RuntimeException spillError;
    private boolean endsRequest;

    /** Takes how much must be freed at least, or 0 if no amount would help, and whether a test asked for this. */
    public NoRoom(long neededBytes, boolean injected) {
        super(null, null, false, false);
        this.neededBytes = neededBytes;
        this.injected = injected;
    }

    /** Reads the negative number that native code gives in place of an address. */
    static NoRoom of(long bits) {
        return new NoRoom((bits & Long.MAX_VALUE) >> 2, (bits & Native.INJECTED) != 0);
    }

    /** Returns a result of native code, or throws the refusal that it stands for. */
    static long unlessRefused(long result) {
        if (result < 0) {
            throw of(result);
        }
        return result;
    }

    final long bits() {
        return Long.MIN_VALUE | Math.min(neededBytes, Long.MAX_VALUE >> 2) << 2 | (injected ? Native.INJECTED : 0);
    }

    /** How much must be freed at least, or 0 if no amount would help. */
    public final long neededBytes() {
        return neededBytes;
    }

    public final boolean isInjected() {
        return injected;
    }

    /** Notes that a spill failed. If the request finds no room in another way, its caller gets this error. */
    public final NoRoom after(@Nullable RuntimeException error) {
        spillError = error;
        return this;
    }

    /** Notes that a user's spill handler threw, which ends the request. */
    final NoRoom endedBy(RuntimeException error) {
        endsRequest = true;
        return after(error);
    }

    public final @Nullable RuntimeException spillError() {
        return spillError;
    }

    /** Whether the request may find room if it is tried again later. */
    public final boolean mayPass() {
        return neededBytes > 0 && !injected && !endsRequest;
    }

    /** Whether host memory may stand in for what is lacking. */
    protected boolean mayOverflow() {
        return !injected && !endsRequest;
    }
}
