package io.lazyfree.tasks;

import io.lazyfree.internal.spilling.Failure;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The failures of a repeatable attempt's requests, until it is known whether a split or a repeat rescues them. */
final class HeldFailures {
    private final Map<Thread, Failure> latest = new HashMap<>();
    private boolean released;

    /** If the calling thread has failed before, its work caught that report, which has therefore reached a caller. */
    void add(Failure failure) {
        Failure certain;
        synchronized (this) {
            certain = released ? failure : latest.put(Thread.currentThread(), failure);
        }
        if (certain != null) {
            certain.record();
        }
    }

    /** Gives up what is held. Any that comes later is recorded at once. */
    synchronized List<Failure> release() {
        released = true;
        List<Failure> held = List.copyOf(latest.values());
        latest.clear();
        return held;
    }
}
