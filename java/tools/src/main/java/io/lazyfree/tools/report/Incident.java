package io.lazyfree.tools.report;

import io.lazyfree.GpuOutOfMemoryException;
import io.lazyfree.TagUsage;
import io.lazyfree.tools.replay.Replay;
import io.lazyfree.tools.text.Text;
import io.lazyfree.tools.trace.Account;
import io.lazyfree.tools.trace.Failures.Evidence;
import io.lazyfree.tools.trace.Failures.Failure;
import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow.Action;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * A request that failed in the job, in the replay or in both.
 *
 * @param trace that it is in
 * @param step the request
 * @param failure null unless it reached the job's caller
 * @param report null unless it failed in the replay
 */
record Incident(Trace trace, Step step, @Nullable Failure failure, @Nullable GpuOutOfMemoryException report) {
    /** In the order of the trace, as far as the replay came. */
    static List<Incident> all(Trace trace, Replay.Outcome outcome) {
        Replay.Refusal stop = outcome.stop();
        Map<Long, Incident> byLine = new TreeMap<>();
        for (Failure failure : trace.failures().kept()) {
            if (stop == null || failure.step().line() < stop.step().line()) {
                byLine.put(failure.step().line(), new Incident(trace, failure.step(), failure, null));
            }
        }
        outcome.reports().forEach(refusal -> byLine.put(refusal.step().line(),
                new Incident(trace, refusal.step(), trace.failures().keptAt(refusal.step()), refusal.report())));
        if (stop != null) {
            byLine.put(stop.step().line(), new Incident(trace, stop.step(), null, stop.report()));
        }
        return List.copyOf(byLine.values());
    }

    @Nullable Account account() {
        return failure == null ? null : failure.account();
    }

    /** The job's, where it failed for its caller, and else the replay's. */
    List<TagUsage> holders() {
        return failure != null ? trace.holdings().holdersAt(failure) : report != null ? report.holders() : List.of();
    }

    List<TagUsage> shownHolders() {
        return trace.hasTags() ? holders() : List.of();
    }

    String headline() {
        Account account = account();
        String what;
        if (report != null) {
            what = (step.action() == Action.FAILURE ? ", as recorded: " : ": ") + report.getMessage();
        } else if (account != null && account.isInjected()) {
            what = ": a test injected the failure of a request for " + Text.size(step.size());
        } else if (account != null && account.budget() != null) {
            what = ": the budget \"" + account.budget() + "\", not the pool, refused " + Text.size(step.size());
        } else if (step.size() == 0) {
            what = ": a task gave up waiting for its turn";
        } else {
            what = ": a request for " + Text.size(step.size()) + " failed in the job, but finds room here";
        }
        return Text.printable("Line " + step.line() + what);
    }

    String circumstances() {
        Account account = account();
        String request = "Requested " + Moments.of(trace, step)
                + (failure == null || failure.thread() == 0 ? "" : " by thread " + failure.thread())
                + (step.tag() == 0 ? "" : " for " + trace.tags().get(step.tag())) + ". ";
        return Text.printable(request + (account == null ? fate() : "It reached the caller: "
                + account.verdict().toLowerCase(Locale.ROOT).replace('_', ' ') + describe(account.state()) + "."));
    }

    private static String describe(Account.@Nullable State state) {
        return state == null ? "" : ", with " + Text.size(state.liveBytes()) + " live, "
                + Text.size(state.reservedBytes()) + " reserved and " + Text.size(state.freeBytes())
                + " free on the device";
    }

    private String fate() {
        if (step.action() != Action.FAILURE) {
            return "The job was served.";
        }
        return switch (trace.failures().fate(step)) {
            case RESCUED -> "Rescued: the thread's next try was served, as after a spill.";
            case TRIED -> "The thread tried again.";
            default -> trace.failures().evidence() == Evidence.INFERRED
                    ? "No retry was served, so it probably reached the caller." : "It reached the caller.";
        };
    }
}
