package io.lazyfree.tools.report;

import io.lazyfree.tools.trace.Step;
import io.lazyfree.tools.trace.Trace;
import io.lazyfree.tools.trace.TraceRow;

/** Says where and when in a trace a step is. */
final class Moments {
    private Moments() {}

    static String of(Trace trace, Step step) {
        if (step.line() == TraceRow.EARLIER) {
            return "before the history";
        }
        return "on line " + step.line() + (trace.clock().isKnown() ? " at " + trace.clock().show(step.time()) : "");
    }
}
