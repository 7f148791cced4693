package io.lazyfree.suite;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** How one setting did beside the CPU. Its text names each script that differs, and shows a generated one whole. */
final class Score {
    /** Generated inputs are about this large, and their sums may cancel. */
    private static final double SCALE_OF_GENERATED = 1;

    private final Setting setting;
    private final List<String> wrong = new ArrayList<>();
    private final List<String> stopped = new ArrayList<>();
    private int right;
    private long planned;
    private long fallbacks;
    private boolean failed;

    Score(Setting setting, Map<Script, Outcome> outcomes, Map<Script, Outcome> references) {
        this.setting = setting;
        outcomes.forEach((script, outcome) -> add(script, outcome, references.get(script)));
    }

    private void add(Script script, Outcome outcome, Outcome reference) {
        if (script.isGenerated()) {
            planned += outcome.planned();
            fallbacks += outcome.fallbacks();
            // The CPU's operators have faults of their own. Its score lists these scripts, and no other counts them.
            if (reference.error() != null && setting != Setting.CPU) {
                return;
            }
        }
        if (outcome.error() != null) {
            stopped.add(describe("stopped", script, outcome.error()));
            failed |= !script.isKnownToStop(setting) && !(script.isGenerated() && setting == Setting.CPU);
            return;
        }
        List<String> differences =
                outcome.differences(reference, setting.tolerance(), script.isGenerated() ? SCALE_OF_GENERATED : 0);
        if (differences.isEmpty()) {
            right++;
        } else {
            wrong.add(describe("wrong", script, String.join("; ", differences)));
            failed = true;
        }
    }

    private static String describe(String verdict, Script script, String reason) {
        return "  %s %s: %s%n%s".formatted(
                verdict, script.name(), reason, script.isGenerated() ? script.source().indent(6) : "");
    }

    /** Stock is there for comparison, and its failures are not the suite's. */
    boolean passes() {
        return setting != Setting.CPU && !setting.isRepaired() || !failed;
    }

    @Override
    public String toString() {
        String share = planned == 0 ? "" : "  of the generated scripts' %d GPU instructions, %d ran on the CPU%n"
                .formatted(planned, fallbacks);
        return "%s: %d right, %d wrong, %d stopped%n".formatted(setting.name(), right, wrong.size(), stopped.size())
                + share + String.join("", wrong) + String.join("", stopped);
    }
}
