package io.lazyfree.benchmarks;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The manual's sentence on the footprint, for recorded jobs with seeded changes to their sizes. */
class FootprintTest {
    private static final long MIB = 1 << 20;
    private static final int FORMS = Integer.getInteger("forms", 4);

    static List<Path> traces() throws IOException {
        return Traces.in(Path.of(System.getProperty("traces")));
    }

    @ParameterizedTest
    @MethodSource("traces")
    void aJobStaysNearItsPeakWithFewDriverCalls(Path trace) throws IOException {
        Steps steps = Traces.read(trace);
        Random random = new Random(1);
        for (int seed = 0; seed < FORMS; seed++) {
            Footprint.Form form = new Footprint.Form("", 0.6 * Math.pow(5, random.nextDouble()), seed % 2 * 0.01, seed);
            Footprint.Outcome outcome = Footprint.replay(steps, form, GpuPool.builder());
            long most = (long) (outcome.peakLiveBytes() * (steps.streamCount() == 1 ? 1.15 : 1.2)) + 32 * MIB;
            assertThat(outcome.peakReservedBytes()).as("%s", form).isLessThanOrEqualTo(most);
            assertThat(outcome.callsPerThousand()).as("%s", form).isLessThanOrEqualTo(50);
        }
    }
}
