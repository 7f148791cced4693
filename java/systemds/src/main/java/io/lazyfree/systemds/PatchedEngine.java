package io.lazyfree.systemds;

import java.util.ArrayList;
import java.util.List;

/**
 * What becomes of the patches on one class loader's SystemDS.
 *
 * @param edits those of the patches that are made
 * @param unrecognised the names of the others
 */
record PatchedEngine(List<Edit> edits, List<String> unrecognised) {
    static final PatchedEngine UNPATCHED = new PatchedEngine(List.of(), List.of());

    static PatchedEngine of(ClassLoader engine) {
        KnownCode code = new KnownCode(engine);
        List<Edit> edits = new ArrayList<>();
        List<String> unrecognised = new ArrayList<>();
        for (Patch patch : Patches.all()) {
            if (code.recognises(patch)) {
                edits.addAll(patch.edits());
            } else {
                unrecognised.add(patch.name());
            }
        }
        return new PatchedEngine(List.copyOf(edits), List.copyOf(unrecognised));
    }

    /** Only then is it known that the engine reads no block before writing it. */
    boolean isComplete() {
        return !edits.isEmpty() && unrecognised.isEmpty();
    }

    boolean changes(String name) {
        for (Edit edit : edits) {
            if (edit.owner().equals(name)) {
                return true;
            }
        }
        return false;
    }
}
