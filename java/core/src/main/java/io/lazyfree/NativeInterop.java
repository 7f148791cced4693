package io.lazyfree;

import io.lazyfree.internal.jni.Native;

/**
 * Pointers that let native code allocate from a pool, and so share its limit and counters.
 *
 * <p>Each pointer is a host address that stays valid for the life of the process, and needs no release. It does not
 * keep the pool open. Once the {@link GpuPool} is closed or garbage-collected, allocating through the pointer fails.
 * Closing frees every block, but after a collection the live blocks stay valid, and can still be freed.
 *
 * <p>Native allocations carry the tag {@code native code} unless they name another. A native allocation that finds no
 * room calls the pool's {@link SpillHandler}s on its own thread, which is attached to the JVM meanwhile. On the thread
 * of a {@linkplain io.lazyfree.tasks.Budget task}, it then waits like any other request.
 */
public final class NativeInterop {
    private NativeInterop() {}

    /**
     * Returns the pool as the {@code lazyfree_pool*} of {@code lazyfree.h}. The native code may link to
     * any copy of {@code liblazyfree.so}, and can do everything but close the pool.
     *
     * @param pool an open pool
     * @return the same address each time
     * @throws IllegalStateException if the pool is closed
     */
    public static long poolPointer(GpuPool pool) {
        return pool.buffers.lend();
    }

    /**
     * Returns a filled {@code {ctx, device_alloc, device_free, name}} memory handler, to be passed as
     * it is to {@code custatevecSetDeviceMemHandler} or its like in cuTensorNet and cuDSS.
     *
     * @param pool an open pool
     * @return the address of the handler, which must not be written to
     * @throws IllegalStateException if the pool is closed
     */
    public static long handlerPointer(GpuPool pool) {
        return Native.handler(poolPointer(pool));
    }

    /**
     * Returns a memory handler like {@link #handlerPointer}, for a GPU's default stream-ordered pool.
     * From then on that pool keeps its idle memory instead of releasing it at each synchronisation.
     * The memory goes back once no block has come or gone through the handler for 60 s.
     *
     * @param ordinal the GPU's number, counted from 0
     * @return the address of the handler, which must not be written to
     * @throws GpuDriverException if there is no such GPU, or no driver
     * @throws UnsupportedOperationException if the GPU has no stream-ordered allocation
     * @throws IllegalArgumentException if the ordinal is negative
     */
    public static long defaultHandlerPointer(int ordinal) {
        Native.load();
        return Native.defaultHandler(ordinal);
    }
}
