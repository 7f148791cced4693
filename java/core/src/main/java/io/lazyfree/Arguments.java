package io.lazyfree;

/** Checks that several public classes make. */
final class Arguments {
    private Arguments() {}

    static long requireSize(long bytes, String what) {
        if (bytes < 0) {
            throw new IllegalArgumentException(what + " must not be negative, but is " + bytes);
        }
        return bytes;
    }
}
