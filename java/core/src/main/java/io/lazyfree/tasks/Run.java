package io.lazyfree.tasks;

import io.lazyfree.BufferScope;
import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.internal.spilling.Failure;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** One call of {@link Budget#run}: it repeats and splits until every part has a result. */
final class Run<T extends @Nullable Object, R extends @Nullable Object> {
    /** Halving ends within 64 levels. Beyond this many, the parts are taken not to be getting smaller. */
    private static final int DEEPEST_SPLIT = 1000;

    private final Arbiter arbiter;
    private final Account account;
    private final Function<T, List<T>> split;
    private final BiFunction<BufferScope, T, R> work;
    private final Effort effort = new Effort();
    private final Deque<Part<T>> pending = new ArrayDeque<>();
    private final List<R> results = new ArrayList<>();
    private final KeptBuffers kept = new KeptBuffers();

    private record Part<T extends @Nullable Object>(T input, int depth) {}

    Run(Arbiter arbiter, Account account, Function<T, List<T>> split, BiFunction<BufferScope, T, R> work) {
        this.arbiter = arbiter;
        this.account = account;
        this.split = split;
        this.work = work;
    }

    List<R> on(T input) {
        Attempt around = arbiter.current();
        Task task = arbiter.beginRun();
        try {
            pending.push(new Part<>(input, 0));
            while (!pending.isEmpty()) {
                advance(pending.pop());
            }
        } catch (Throwable e) {
            kept.closeBecauseOf(e);
            throw e;
        } finally {
            arbiter.endRun(task);
        }
        Attempt outer = around == null ? null : around.repeatable();
        if (outer != null) {
            kept.moveTo(outer.kept);
        }
        return results;
    }

    /** Gives the part a result, or puts it or its pieces back. */
    private void advance(Part<T> part) {
        Attempt attempt = arbiter.open(account, effort);
        effort.crowdedOut = false;
        int otherParts = pending.size();
        try {
            execute(attempt, part.input());
            effort.lastChance = false;
            effort.cornered = false;
            effort.yields = 0;
        } catch (VirtualMachineError e) {
            throw e;
        } catch (Throwable e) {
            // Only the attempts around this one are still open, and the rollback of one of those must reach it.
            if (attempt.isVoid()) {
                throw e;
            }
            if (attempt.isRolledBack()) {
                pending.push(part);
                return;
            }
            GpuOutOfMemoryException report = Failure.reportIn(e);
            if (report == null || effort.timedOut || effort.lastChance || !splitOrInsist(part, report)) {
                throw e;
            }
        } finally {
            List<Failure> failures = attempt.failures.release();
            boolean rescued = pending.size() > otherParts;
            if (!rescued) {
                failures.forEach(arbiter::deliver);
            }
        }
    }

    private void execute(Attempt attempt, T input) {
        try {
            R result;
            try (BufferScope scope = arbiter.allocator().scopeFor(attempt)) {
                arbiter.enter(attempt, effort);
                result = work.apply(scope, input);
            }
            if (attempt.isVoid()) {
                throw new Rollback();
            }
            results.add(result);
            attempt.kept.moveTo(kept);
        } catch (Throwable e) {
            attempt.kept.closeBecauseOf(e);
            throw e;
        } finally {
            arbiter.end(attempt);
        }
    }

    /** Returns false if nothing more can be done for the part. */
    private boolean splitOrInsist(Part<T> part, GpuOutOfMemoryException report) {
        List<T> pieces = piecesOf(part, report);
        for (int i = pieces.size() - 1; i >= 0; i--) {
            pending.push(new Part<>(pieces.get(i), part.depth() + 1));
        }
        if (pieces.isEmpty() && effort.crowdedOut) {
            effort.lastChance = true;
            pending.push(part);
        }
        return !pieces.isEmpty() || effort.lastChance;
    }

    /** Empty if the part cannot be split. */
    private List<T> piecesOf(Part<T> part, GpuOutOfMemoryException report) {
        if (part.depth() == DEEPEST_SPLIT) {
            return List.of();
        }
        List<T> pieces;
        try {
            pieces = split.apply(part.input());
        } catch (RuntimeException e) {
            if (e != report) {
                e.addSuppressed(report);
            }
            throw e;
        }
        boolean smaller = pieces != null && pieces.size() > 1
                && pieces.stream().noneMatch(piece -> Objects.deepEquals(piece, part.input()));
        return smaller ? new ArrayList<>(pieces) : List.of();
    }
}
