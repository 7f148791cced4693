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
        if (outcome.error() != null) {
            // SystemDS has faults on both devices. The CPU's score shows those that stop a generated script.
            boolean excused = script.isGenerated() && reference.error() != null;
            stopped.add(excused && !setting.isOnCpu() ? "" : describe("stopped", script, outcome.error()));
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
        String share = planned == 0 ? "" : "  %d of the generated scripts fell back, for %d of %d GPU instructions%n"
                .formatted(withFallback, fallbacks, planned);
        String second = asUnoptimised == 0 ? "" : "  %d agree only with the unoptimised CPU%n".formatted(asUnoptimised);
        return "%s: %d right, %d wrong, %d stopped%n".formatted(setting.name(), right, wrong.size(), stopped.size())
                + share + second + String.join("", wrong) + String.join("", stopped);
    }
}
