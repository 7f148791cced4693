package io.lazyfree.tools.doctor;

import io.lazyfree.DeviceBuffer;
import io.lazyfree.DoubleFreeException;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import java.util.Arrays;
import java.util.Random;

/** A short run through what a pool asks of a device, with data that must survive it. */
final class SelfTest {
    static final long LIMIT = 32L << 20;

    private static final int MIB = 1 << 20;

    private SelfTest() {}

    /** Returns what was shown to work. Throws {@link IllegalStateException}, or what the pool throws, otherwise. */
    static String run(GpuPoolBuilder device) {
        try (GpuPool pool = device.limit(LIMIT).build()) {
            long hole = pool.allocate(16 * MIB);
            try (DeviceBuffer kept = pool.buffer(4 * MIB)) {
                byte[] written = write(kept);
                pool.free(hole);
                // Too large for the hole, and for the limit unless the hole's memory is moved or exchanged.
                try (DeviceBuffer large = pool.buffer(20 * MIB)) {
                    verify(large, write(large), "a new block");
                }
                verify(kept, written, "a live block while the pool grew");
                checkReuse(pool);
                require(pool.trim() > 0, "trim returned no memory to the driver");
                verify(kept, written, "a live block during a trim");
            }
            pool.trim();
            require(pool.stats().reservedBytes() == 0, "the pool kept memory after everything was freed and trimmed");
            return "allocate, copy, grow, " + (pool.stats().remaps() > 0 ? "remap, " : "")
                    + "reuse, double-free detection and trim work";
        }
    }

    private static void checkReuse(GpuPool pool) {
        pool.free(pool.allocate(4 * MIB));
        long calls = pool.stats().driverCalls();
        long address = pool.allocate(4 * MIB);
        pool.free(address);
        require(pool.stats().driverCalls() == calls, "a freed block was not reused");
        try {
            pool.free(address);
        } catch (DoubleFreeException expected) {
            return;
        }
        throw new IllegalStateException("a double free went unnoticed");
    }

    private static byte[] write(DeviceBuffer buffer) {
        byte[] bytes = new byte[(int) buffer.size()];
        new Random(bytes.length).nextBytes(bytes);
        buffer.copyFrom(bytes);
        return bytes;
    }

    private static void verify(DeviceBuffer buffer, byte[] written, String where) {
        byte[] read = new byte[written.length];
        buffer.copyTo(read);
        require(Arrays.equals(read, written), "data changed in " + where);
    }

    private static void require(boolean condition, String otherwise) {
        if (!condition) {
            throw new IllegalStateException(otherwise);
        }
    }
}
