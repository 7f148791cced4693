package io.lazyfree.spark;

import io.lazyfree.GpuDriverException;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.GpuPool;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** What a task's failure says about the GPU. */
final class Failures {
    private Failures() {}

    static boolean isOutOfMemory(Throwable failure) {
        return allIn(failure).anyMatch(GpuOutOfMemoryException.class::isInstance);
    }

    static Optional<GpuDriverException> fatalIn(Throwable failure) {
        return allIn(failure).filter(GpuDriverException.class::isInstance).map(GpuDriverException.class::cast)
                .filter(GpuDriverException::isFatal).findFirst();
    }

    /** Asks the driver, since another library may have reported the error in its own way. A fatal one sticks. */
    static Optional<GpuDriverException> fatalOn(GpuPool pool) {
        try {
            pool.deviceFreeBytes();
            return Optional.empty();
        } catch (GpuDriverException | IllegalStateException e) {
            return fatalIn(e);
        }
    }

    /** A failure with its causes and what they suppressed. */
    private static Stream<Throwable> allIn(Throwable failure) {
        Set<Throwable> seen = Collections.newSetFromMap(new IdentityHashMap<>());
        Deque<Throwable> pending = new ArrayDeque<>(List.of(failure));
        while (!pending.isEmpty()) {
            Throwable next = pending.pop();
            if (seen.add(next)) {
                pending.addAll(List.of(next.getSuppressed()));
                Optional.ofNullable(next.getCause()).ifPresent(pending::add);
            }
        }
        return seen.stream();
    }
}
