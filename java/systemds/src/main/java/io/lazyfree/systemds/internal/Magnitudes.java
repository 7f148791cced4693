package io.lazyfree.systemds.internal;

/**
 * Bounds on the absolute values of a matrix's cells, or of a scalar.
 *
 * @param least no value is closer to zero
 * @param greatest no value is further from zero. It is infinite or NaN if a value may be.
 * @param measured whether the bounds were taken from the values, so that looking again would not improve them
 */
public record Magnitudes(double least, double greatest, boolean measured) {
    public static final Magnitudes UNKNOWN = atMost(Double.POSITIVE_INFINITY);

    public static Magnitudes atMost(double greatest) {
        return new Magnitudes(0, greatest, false);
    }

    public static Magnitudes of(double value) {
        return new Magnitudes(Math.abs(value), Math.abs(value), true);
    }

    public static Magnitudes of(double[] values, int start, int count) {
        // Without its sign, a double's bits sort as its magnitude does, with NaN above infinity.
        long least = Long.MAX_VALUE;
        long greatest = 0;
        for (int i = start; i < start + count; i++) {
            long bits = Double.doubleToRawLongBits(values[i]) & Long.MAX_VALUE;
            least = Math.min(least, bits);
            greatest = Math.max(greatest, bits);
        }
        return ofBits(least, greatest);
    }

    public static Magnitudes ofBits(long least, long greatest) {
        return new Magnitudes(Double.longBitsToDouble(least), Double.longBitsToDouble(greatest), true);
    }

    public Magnitudes and(Magnitudes other) {
        return new Magnitudes(
                Math.min(least, other.least), Math.max(greatest, other.greatest), measured && other.measured);
    }
}
