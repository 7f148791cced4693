package io.lazyfree.internal.jni;

/**
 * One run of the loop that asks spill handlers, which is native so that Java and C share it. Each call returns the next
 * step: the place of a handler to ask, {@link #RETRY} or {@link #GIVE_UP}. Its one thread must {@link #end} it.
 */
public final class SpillLoop {
    public static final int RETRY = -1;
    public static final int GIVE_UP = -2;

    private final NativePool pool;
    private final long handle;

    public SpillLoop(NativePool pool, int handlers, long shortage) {
        this.pool = pool;
        this.handle = Native.spillBegin(handlers, shortage);
    }

    public int first() {
        return Native.spillFirst(handle);
    }

    /** Takes whether the handler says that it has helped, and how many blocks it has freed on balance. */
    public int answered(boolean claimed, long freed) {
        return Native.spillAnswered(handle, claimed, freed);
    }

    public int refused(long shortage) {
        return pool.call(owner -> Native.spillRefused(handle, owner, shortage));
    }

    /** Takes whether the last retry succeeded, and returns how often a handler was seen to free something. */
    public long end(boolean served) {
        return Native.spillEnd(handle, served);
    }
}
