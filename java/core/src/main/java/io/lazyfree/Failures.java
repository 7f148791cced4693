package io.lazyfree;

/** Makes the exceptions that native code throws. */
final class Failures {
    private Failures() {}

    /** Called from native code, with no native lock held. */
    static RuntimeException create(int kind, String message, String name, long[] numbers) {
        return switch (kind) {
            case 1 -> new IllegalArgumentException(message);
            case 2 -> new UnsupportedOperationException(message);
            case 3 -> new DoubleFreeException(message, numbers[0]);
            case 4 -> new InvalidPointerException(message, numbers[0]);
            case 5 -> new GpuDriverException(message, (int) numbers[0], name, numbers[1] != 0);
            case 6 -> new GpuOutOfMemoryException(message, GpuOutOfMemoryException.Verdict.valueOf(name), numbers);
            default -> new IllegalStateException(message);
        };
    }

    static long requireSize(long bytes, String what) {
        if (bytes < 0) {
            throw new IllegalArgumentException(what + " must not be negative, but is " + bytes);
        }
        return bytes;
    }
}
