package io.lazyfree.systemds;

import java.util.List;

/**
 * One repair or saving, made whole or not at all.
 *
 * @param name as the manual's table has it
 * @param needsKernels whether it also relies on what SystemDS's CUDA kernels do
 * @param edits its changes
 */
record Patch(String name, boolean needsKernels, List<Edit> edits) {
    static Patch of(String name, Edit... edits) {
        return new Patch(name, false, List.of(edits));
    }

    Patch withKernels() {
        return new Patch(name, true, edits);
    }
}
