package io.lazyfree.internal.tasks;

/** Unwinds work that is to run again. The task is marked too, so catching this changes nothing. */
final class Rollback extends RuntimeException {
    private static final long serialVersionUID = 1L;

    Rollback() {
        super("this work is being rolled back to make room on the GPU, and Budget.run will repeat it: "
                + "let this exception pass");
    }
}
