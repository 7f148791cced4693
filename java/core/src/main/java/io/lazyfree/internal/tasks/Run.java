package io.lazyfree.internal.tasks;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.internal.buffers.Failure;
import io.lazyfree.internal.buffers.Scope;
import io.lazyfree.internal.buffers.StreamRef;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** One call of a budget's {@code run}: it repeats and splits until every part has a result. */
public final class Run<T extends @Nullable Object, R extends @Nullable Object> {
    /** Halving ends within 64 levels. Beyond this many, the parts are taken not to be getting smaller. */
    private static final int DEEPEST_SPLIT = 1000;

    private final PoolTasks tasks;
    private final Account account;
    private final @Nullable Function<T, List<T>> split;
    private final BiFunction<Scope, T, R> work;
    private final RunState state = new RunState();
    private final Deque<Part<T>> pending = new ArrayDeque<>();
    private final List<R> results = new ArrayList<>();
    private final KeptBuffers kept = new KeptBuffers();

    private record Part<T extends @Nullable Object>(T input, int depth) {}

    /** Without a function that splits, the input is known to be indivisible. */
    public Run(PoolTasks tasks, Account account, @Nullable Function<T, List<T>> split, BiFunction<Scope, T, R> work) {
        this.tasks = tasks;
        this.account = account;
        this.split = split;
        this.work = work;
    }

    public List<R> on(T input) {
        try {
            state.beginPart(split != null);
            pending.push(new Part<>(input, 0));
            while (!pending.isEmpty()) {
                advance(pending.pop());
            }
            return results;
        } catch (Throwable e) {
            kept.closeBecauseOf(e);
            throw e;
        }
    }

    /** Gives the part a result, or puts it or its pieces back. */
    private void advance(Part<T> part) {
        Task task = tasks.open(account, state, true);
        int otherParts = pending.size();
        try {
            results.add(execute(task, scope -> work.apply(scope, part.input())));
            state.beginPart(split != null);
        } catch (Throwable e) {
            if (isToBeRepeated(task, e)) {
                pending.push(part);
            } else if (!splitOrWait(part, task, e)) {
                throw e;
            }
        } finally {
            List<Failure> failures = task.failures.release();
            boolean rescued = pending.size() > otherParts;
            if (!rescued) {
                failures.forEach(tasks::deliver);
            }
        }
    }

    /** Runs a function as a task, which it ends. */
    private <V extends @Nullable Object> V execute(Task task, Function<Scope, V> function) {
        KeptBuffers keptByTask = new KeptBuffers();
        try {
            V result;
            try (Scope scope = new Scope(StreamRef.DEFAULT, new TaskSource(tasks, task, keptByTask))) {
                tasks.enter(task);
                result = function.apply(scope);
            }
            if (task.rolledBack) {
                throw new Rollback();
            }
            keptByTask.moveTo(kept);
            return result;
        } catch (Throwable e) {
            keptByTask.closeBecauseOf(e);
            throw e;
        } finally {
            tasks.end(task);
        }
    }

    /** If work further out has been rolled back too, the exception must reach that. */
    private static boolean isToBeRepeated(Task task, Throwable thrown) {
        return task.rolledBack && !(thrown instanceof VirtualMachineError) && !task.isInRolledBackWork();
    }

    /** Returns false if nothing more can be done for the part. */
    private boolean splitOrWait(Part<T> part, Task task, Throwable thrown) {
        GpuOutOfMemoryException inCauses = Failure.reportIn(thrown);
        GpuOutOfMemoryException report = inCauses == null ? task.nativeReport : inCauses;
        if (report == null || Request.isTimeOut(report) || !state.maySplit || thrown instanceof VirtualMachineError) {
            return false;
        }
        state.maySplit = false;
        List<T> pieces = part.depth() == DEEPEST_SPLIT ? List.of() : piecesOf(part.input(), report);
        if (pieces.isEmpty()) {
            if (task.askedToSplit) {
                pending.push(part);
            }
            return task.askedToSplit;
        }
        for (int i = pieces.size() - 1; i >= 0; i--) {
            pending.push(new Part<>(pieces.get(i), part.depth() + 1));
        }
        state.beginPart(true);
        synchronized (Arbiter.LOCK) {
            account.withAncestors().forEach(at -> at.counters.splits++);
        }
        return true;
    }

    /** Empty if the input cannot be split. The function may need memory, so it is a task like the work. */
    private List<T> piecesOf(T input, GpuOutOfMemoryException report) {
        state.isSplitting = true;
        while (true) {
            Task task = tasks.open(account, state, true);
            try {
                List<T> pieces = execute(task, unused -> Objects.requireNonNull(split).apply(input));
                state.isSplitting = false;
                boolean smaller = pieces != null && pieces.size() > 1
                        && pieces.stream().noneMatch(piece -> Objects.deepEquals(piece, input));
                return smaller ? new ArrayList<>(pieces) : List.of();
            } catch (RuntimeException e) {
                if (!isToBeRepeated(task, e)) {
                    if (e != report) {
                        e.addSuppressed(report);
                    }
                    throw e;
                }
            }
        }
    }
}
