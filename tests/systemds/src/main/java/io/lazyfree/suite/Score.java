package io.lazyfree.suite;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** How one setting did beside the CPU. Its text names each script that differs, and shows a generated one whole. */
final class Score {
    /** Generated inputs are about this large, and their sums may cancel. */
    private static final double SCALE_OF_GENERATED = 1;

    private final Setting setting;
    private final List<String> wrong = new ArrayList<>();
    private final List<String> stopped = new ArrayList<>();
    private int right;
    private int asUnoptimised;
    private int withoutReference;
    private int withFallback;
    private long planned;
    private long fallbacks;
    private boolean failed;

    /** Only generated scripts have an unoptimised reference. */
    Score(Setting setting, Map<Script, Outcome> outcomes, Map<Script, Outcome> references,
            Map<Script, Outcome> unoptimised) {
        this.setting = setting;
        outcomes.forEach((script, outcome) -> add(script, outcome, references.get(script), unoptimised.get(script)));
    }

    private void add(Script script, Outcome outcome, Outcome reference, @Nullable Outcome unoptimised) {
        if (script.isGenerated()) {
            planned += outcome.planned();
            fallbacks += outcome.fallbacks();
            withFallback += outcome.fallbacks() > 0 ? 1 : 0;
        }
        // SystemDS has faults on the CPU too. The CPU's own score shows those that stop a generated script.
        boolean excused = script.isGenerated() && reference.error() != null;
        if (excused && !setting.isOnCpu()
                && (outcome.error() != null || unoptimised == null || unoptimised.error() != null)) {
            withoutReference++;
            return;
        }
        if (outcome.error() != null) {
            stopped.add(describe("stopped", script, outcome.error()));
            failed |= !excused && !script.isKnownToStop(setting);
            return;
        }
        List<String> differences = differences(script, outcome, reference);
        if (differences.isEmpty()) {
            right++;
        } else if (unoptimised != null && differences(script, outcome, unoptimised).isEmpty()) {
            right++;
            asUnoptimised++;
        } else {
            wrong.add(describe("wrong", script, String.join("; ", differences)));
            failed = true;
        }
    }

    private List<String> differences(Script script, Outcome outcome, Outcome reference) {
        return reference.error() != null ? List.of("the CPU stopped")
                : outcome.differences(reference, setting.tolerance(), script.isGenerated() ? SCALE_OF_GENERATED : 0);
    }

    private static String describe(String verdict, Script script, String reason) {
        return "  %s %s: %s%n%s".formatted(
                verdict, script.name(), reason, script.isGenerated() ? script.source().indent(6) : "");
    }

    /** Stock is there for comparison, and its failures are not the suite's. */
    boolean passes() {
        return !setting.isOnCpu() && !setting.isRepaired() || !failed;
    }

    @Override
    public String toString() {
        return "%s: %d right, %d wrong, %d stopped%n".formatted(setting.name(), right, wrong.size(), stopped.size())
                + note(asUnoptimised, "are right only beside the unoptimised CPU")
                + note(withoutReference, "are left out, because they stop on the CPU")
                + note(withFallback, "fell back, for " + fallbacks + " of " + planned + " GPU instructions")
                + String.join("", wrong) + String.join("", stopped);
    }

    private static String note(int count, String text) {
        return count == 0 ? "" : "  %d generated scripts %s%n".formatted(count, text);
    }
}
