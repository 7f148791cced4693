package io.lazyfree.benchmarks;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import org.jspecify.annotations.Nullable;

/** Replays a trace through one of the pool's APIs. Each has a loop of its own, as it would in a program. */
abstract class Player {
    final GpuPool pool;
    final int[] slots;
    final long[] sizes;
    final long[] addresses;

    private Player(GpuPool pool, Steps steps) {
        this.pool = pool;
        this.slots = steps.slots();
        this.sizes = steps.sizes();
        this.addresses = new long[steps.slotCount()];
    }

    abstract void play(int from, int to);

    void freeTheRest() {
        for (int slot = 0; slot < addresses.length; slot++) {
            if (addresses[slot] != 0) {
                free(addresses[slot]);
                addresses[slot] = 0;
            }
        }
    }

    void free(long address) {
        pool.free(address);
    }

    final int count() {
        return sizes.length;
    }

    /** Returns the nanoseconds of one pass, and then frees what the trace leaves live. */
    final long pass() {
        long start = System.nanoTime();
        play(0, count());
        long nanos = System.nanoTime() - start;
        freeTheRest();
        return nanos;
    }

    /** Addresses on the default stream. */
    static final class Addresses extends Player {
        Addresses(GpuPool pool, Steps steps) {
            super(pool, steps);
        }

        @Override
        void play(int from, int to) {
            for (int i = from; i < to; i++) {
                if (sizes[i] != 0) {
                    addresses[slots[i]] = pool.allocate(sizes[i]);
                } else {
                    pool.free(addresses[slots[i]]);
                    addresses[slots[i]] = 0;
                }
            }
        }
    }

    /** Asks for idle memory first, as an engine with a cache of its own does. */
    static final class Reusing extends Player {
        Reusing(GpuPool pool, Steps steps) {
            super(pool, steps);
        }

        @Override
        void play(int from, int to) {
            for (int i = from; i < to; i++) {
                if (sizes[i] != 0) {
                    long address = pool.tryReuse(sizes[i]);
                    addresses[slots[i]] = address != 0 ? address : pool.allocate(sizes[i]);
                } else {
                    pool.free(addresses[slots[i]]);
                    addresses[slots[i]] = 0;
                }
            }
        }
    }

    /** Addresses, with a stream named in every call. */
    static final class OnStreams extends Player {
        private final int[] chosen;
        private final GpuStream[] streams;

        /** There is a stream for each of the trace's. */
        OnStreams(GpuPool pool, Steps steps, GpuStream[] streams) {
            super(pool, steps);
            this.chosen = steps.streams();
            this.streams = streams;
        }

        @Override
        void play(int from, int to) {
            for (int i = from; i < to; i++) {
                if (sizes[i] != 0) {
                    addresses[slots[i]] = pool.allocate(sizes[i], streams[chosen[i]]);
                } else {
                    pool.free(addresses[slots[i]], streams[chosen[i]]);
                    addresses[slots[i]] = 0;
                }
            }
        }

        @Override
        void free(long address) {
            pool.free(address, streams[0]);
        }
    }

    /** Buffers on the default stream. Each is asked for its address, as a launch would ask. */
    static final class Buffers extends Player {
        private final @Nullable DeviceBuffer[] buffers = new DeviceBuffer[addresses.length];

        Buffers(GpuPool pool, Steps steps) {
            super(pool, steps);
        }

        @Override
        void play(int from, int to) {
            for (int i = from; i < to; i++) {
                if (sizes[i] != 0) {
                    DeviceBuffer buffer = pool.buffer(sizes[i]);
                    buffers[slots[i]] = buffer;
                    addresses[slots[i]] = buffer.address();
                } else {
                    close(slots[i]);
                }
            }
        }

        @Override
        void freeTheRest() {
            for (int slot = 0; slot < buffers.length; slot++) {
                close(slot);
            }
        }

        private void close(int slot) {
            DeviceBuffer buffer = buffers[slot];
            if (buffer != null) {
                buffer.close();
                buffers[slot] = null;
            }
        }
    }
}
