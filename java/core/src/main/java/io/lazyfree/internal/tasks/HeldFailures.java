package io.lazyfree.internal.tasks;

import io.lazyfree.internal.buffers.Failure;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The failures of one execution of some work, until it is known whether a split or a repeat rescues them. */
final class HeldFailures {
    private final Map<Thread, Failure> latest = new HashMap<>();
    private boolean released;

    /** Records a failure, unless the report may yet lead one of these tasks to split. */
    static void deliver(Failure failure, List<Task> tasks) {
        tasks.stream().filter(Task::maySplit).findFirst()
                .ifPresentOrElse(task -> task.failures.add(failure), failure::record);
    }

    /** If the calling thread has failed before, its work caught that report, which has therefore reached a caller. */
    private void add(Failure failure) {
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
