package io.lazyfree.suite;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What can be shown without a GPU: the scripts, the plans that the agent leaves, and each instruction's CPU form. */
class GeneratorTest {
    private static final Path AGENT = Path.of(System.getProperty("agent.jar"));
    private static final Setting FORCE = Setting.ON_GPU.get(1);

    @TempDir
    Path folder;

    private static List<Script> generated(long seed, int count) {
        return IntStream.range(0, count).mapToObj(index -> Script.generated(seed, index)).toList();
    }

    private Map<Script, Outcome> run(Setting setting, Class<?> worker, List<Script> scripts) throws Exception {
        List<Outcome> outcomes = new Runner(AGENT, folder, worker).run(setting, scripts);
        Map<Script, Outcome> byScript = new HashMap<>();
        IntStream.range(0, scripts.size()).forEach(i -> byScript.put(scripts.get(i), outcomes.get(i)));
        return byScript;
    }

    @Test
    void aSeedGivesTheSameScriptsEachTimeAndAnotherGivesOthers() {
        assertThat(generated(1, 200)).isEqualTo(generated(1, 200));
        assertThat(Stream.concat(generated(1, 200).stream(), generated(2, 200).stream()).map(Script::source))
                .doesNotHaveDuplicates();
    }

    @Test
    void theScriptsCoverEachKindOfInput() {
        assertThat(generated(1, 500).stream().map(Script::source).reduce("", String::concat)).contains("NaN",
                "-Infinity", "sparsity=0.03", "matrix(0,", "rows=as.scalar", "outer(", "%*% t(", "byrow=FALSE",
                "conv2d(", "conv2d_backward_data(", "avg_pool_backward(", "=70000");
    }

    @Test
    void plansForTheGpuGiveTheCpusResultsWhenEveryInstructionFallsBack() throws Exception {
        // The gradient of a pooling never falls back.
        Stream<Script> generated = generated(2, 100).stream().filter(each -> !each.source().contains("pool_backward"));
        List<Script> scripts = Stream.concat(generated, Script.under(Path.of("suite")).stream()
                .filter(script -> script.name().matches("layers/fused:dense|operations/(skipped_zeros|odd_shapes)")))
                .toList();
        Map<Script, Outcome> references = run(Setting.CPU, Worker.class, scripts);
        Map<Script, Outcome> outcomes = run(FORCE, WorkerWithoutGpu.class, scripts);
        assertThat(references.values()).filteredOn(outcome -> outcome.error() != null).hasSizeLessThan(4);
        Score score = new Score(FORCE, outcomes, references, Map.of());
        assertThat(score.passes()).as(score.toString()).isTrue();
        assertThat(outcomes.values().stream().mapToLong(Outcome::fallbacks).sum()).isGreaterThan(500);

        try (Stream<Path> logs = Files.list(folder)) {
            Path log = logs.filter(each -> each.getFileName().toString().startsWith(FORCE.name()))
                    .findAny().orElseThrow();
            assertThat(Files.readAllLines(log.resolve("output.txt"))).anyMatch(line -> line.contains("GPU ba+*"))
                    .noneMatch(line -> line.matches(
                            ".*(GPU (softmax|channel_sums|update_nesterov_x|batch_norm2d_test)|CP ba\\+\\*) .*"));
        }
    }

    @Test
    void aScriptThatDiffersIsShownWithItsSeed() {
        Script script = Script.generated(7, 3);
        Map<Script, Outcome> one = Map.of(script, Outcome.of(List.of(Script.RESULT + "r_x 1x1 1"), null));
        Map<Script, Outcome> two = Map.of(script, Outcome.of(List.of(Script.RESULT + "r_x 1x1 2"), null));
        Score score = new Score(FORCE, one, two, two);
        assertThat(score.passes()).isFalse();
        assertThat(score.toString()).contains("wrong generated/7/3").containsIgnoringWhitespaces(script.source());
        assertThat(new Score(FORCE, one, two, one).passes()).isTrue();
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void whereTheCpuStopsItsUnoptimisedPlanIsTheReference(boolean special) {
        Script script = generated(1, 100).stream().filter(each -> each.source().contains("Infinity") == special)
                .findFirst().orElseThrow();
        Score score = new Score(FORCE, Map.of(script, Outcome.of(List.of(Script.RESULT + "r_x 1x1 1"), null)),
                Map.of(script, Outcome.of(List.of(), "it stopped")),
                Map.of(script, Outcome.of(List.of(Script.RESULT + "r_x 1x1 2"), null)));
        assertThat(score.passes()).isFalse();
        assertThat(score.toString()).contains("1 wrong");
    }
}
