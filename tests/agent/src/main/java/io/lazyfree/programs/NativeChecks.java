package io.lazyfree.programs;

/** Runs a build of native/checks.cu: {@code LIBRARY}. */
public final class NativeChecks {
    private NativeChecks() {}

    /** Prints a line for each thing that a library can observe of the driver. */
    public static void main(String[] arguments) {
        System.load(arguments[0]);
        run();
    }

    private static native void run();
}
