package jcuda.runtime;

import java.util.ArrayList;
import java.util.List;
import jcuda.Pointer;

/** Hides JCuda's class from the tests, with the few calls that SystemDS's memory manager makes itself. */
public final class JCuda {
    /** The value of each fill, in order. */
    public static final List<Integer> FILLS = new ArrayList<>();

    private JCuda() {}

    public static int cudaGetDevice(int[] device) {
        device[0] = 0;
        return 0;
    }

    public static int cudaMemGetInfo(long[] free, long[] total) {
        free[0] = 1L << 30;
        total[0] = 1L << 30;
        return 0;
    }

    public static int cudaMemset(Pointer pointer, int value, long bytes) {
        FILLS.add(value);
        return 0;
    }

    public static int cudaDeviceSynchronize() {
        return 0;
    }
}
