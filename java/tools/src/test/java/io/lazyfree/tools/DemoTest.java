package io.lazyfree.tools;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class DemoTest {
    @Test
    void saysWhichDeviceAndComparesWithASizeKeyedCache() throws IOException {
        StringWriter out = new StringWriter();
        assertThat(Demo.run(Fixtures.MLP_RAGGED, Optional.of("none fitted"), new PrintWriter(out))).isEqualTo(Main.OK);
        assertThat(out.toString()).contains("No GPU here: none fitted", "on the simulated device")
                .containsPattern("Allocations +16,808 +16,808")
                .containsPattern("Peak footprint +2\\d\\d MiB +40.57 GiB");
    }
}
