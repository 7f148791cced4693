package io.lazyfree.suite;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The suite must see a wrong cell, and go on after a script that stops. */
class SuiteTest {
    private static Outcome printed(String matrix) {
        return Outcome.of(List.of("other output", Script.RESULT + "r_x " + matrix), null);
    }

    @ParameterizedTest
    @CsvSource({
        "1x2 1 100, 1x2 1.000001 100, ''", "1x2 1 100, 1x2 1.001 100, r_x[0] is 1.001",
        "1x2 0 0, 1x2 0 1e-30, r_x[1] is", "1x2 1 2, 1x2 1 NaN, r_x[1] is NaN", "1x2 NaN 2, 1x2 1 2, r_x[0] is 1.0",
        "1x2 NaN Infinity, 1x2 NaN Infinity, ''", "1x2 1 Infinity, 1x2 2 Infinity, r_x[0] is 2.0",
        "1x2 1 2, 2x1 1 2, r_x is 2x1",
    })
    void cellsAreComparedWithinTheTolerance(String onCpu, String onGpu, String difference) {
        String found = String.join("", printed(onGpu).differences(printed(onCpu), 1e-7, 0));
        assertThat(found).startsWith(difference);
        assertThat(found.isEmpty()).isEqualTo(difference.isEmpty());
    }

    @Test
    void eachScriptGetsItsOwnOutcome(@TempDir Path folder) throws Exception {
        Files.writeString(folder.resolve("a.dml"), "r_x = matrix(1 / 3 + $sparsity, 1, 2)\n");
        Files.writeString(folder.resolve("b.dml"), "r_x = matrix(1, 1, 1)\nif ($reference) { stop('it broke') }\n");
        Files.writeString(folder.resolve("c.dml"), "x = 1\n");
        List<Outcome> outcomes =
                new Runner(Path.of("unused"), folder, Worker.class).run(Setting.CPU, Script.under(folder));
        assertThat(outcomes).hasSize(4);
        assertThat(outcomes.get(0).results().get("r_x").cells()).containsExactly(1 / 3.0 + 1, 1 / 3.0 + 1);
        assertThat(outcomes.get(1).results().get("r_x").cells()).containsOnly(1 / 3.0 + 0.15);
        assertThat(outcomes.get(2).error()).contains("it broke");
        assertThat(outcomes.get(3).error()).contains("no result");
    }
}
