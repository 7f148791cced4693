package io.lazyfree;

import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;

/** Lets a test measure garbage, or work, without a clock. */
public final class Heap {
    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();

    private Heap() {}

    /** The bytes that this thread has taken from the heap so far. */
    public static long allocatedBytes() {
        return THREADS.getCurrentThreadAllocatedBytes();
    }
}
