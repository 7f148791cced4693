package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.File;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.logging.Level;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A warning that repeats takes few lines, which account for every time that it came. */
class RepeatedWarningTest {
    private static final Pattern SUMMARY = Pattern.compile("the latest of (\\d+) such warnings");

    private static void assertSummarised(List<String> log, String text, int mostLines, int total) {
        List<String> lines = log.stream().filter(line -> line.contains(text)).toList();
        assertThat(lines).hasSizeLessThanOrEqualTo(mostLines);
        assertThat(lines.stream().map(SUMMARY::matcher).mapToInt(it -> it.find() ? Integer.parseInt(it.group(1)) : 1)
                .sum()).isEqualTo(total);
    }

    @Test
    void failuresAndLeaksAreSummarisedByTheTimeThatTheirPoolHasClosed() {
        try (Fixtures.Log log = new Fixtures.Log(Level.WARNING)) {
            try (GpuPool pool = simulated().name("flood").limit(2 * MIB).freeLeaks(true).build()) {
                for (int i = 0; i < 1000; i++) {
                    assertThatThrownBy(() -> pool.allocate(4 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
                    pool.buffer(8, GpuStream.DEFAULT, AllocationTag.of("flood"));
                }
                collectGarbageUntil(() -> pool.stats().liveBytes() == 0);
                assertThat(pool.stats().failures()).isEqualTo(1000);
            }
            assertSummarised(log.messages(), "flood: out of GPU memory", 20, 1000);
            assertSummarised(log.messages(), "(flood) was never closed", 266, 1000);
        }
    }

    @Test
    void aPoolForEachRequestFloodsNoLog(@TempDir Path root) throws Exception {
        List<String> lines = linesOf(PoolForEachRequest.class, root);
        assertSummarised(lines, "out of GPU memory", 250, 2000);
        assertSummarised(lines, "closed with live blocks", 250, 2000);
        assertSummarised(lines, "was never freed", 500, 2000);
    }

    @Test
    void aJobThatEndsWithItsPoolOpenStillGivesTheCount(@TempDir Path root) throws Exception {
        assertSummarised(linesOf(Job.class, root), "out of GPU memory", 20, 500);
    }

    private static List<String> linesOf(Class<?> job, Path root) throws Exception {
        String output = LoadingJvm.finish(new LoadingJvm(root).start("--enable-native-access=ALL-UNNAMED",
                "-cp", LoadingJvm.JAR + File.pathSeparator + LoadingJvm.PROBE_CLASSES, job.getName()));
        // If the JDK takes its handlers away just as the summary is logged, it is printed twice rather than lost.
        Set<String> summaries = new HashSet<>();
        return output.lines().filter(it -> !SUMMARY.matcher(it).find() || summaries.add(it)).toList();
    }

    static final class PoolForEachRequest {
        public static void main(String[] args) {
            for (int i = 0; i < 2000; i++) {
                try (GpuPool pool = GpuPool.builder().simulated(1 << 30).debug(true).build()) {
                    pool.allocate(256);
                    pool.allocate(1L << 31);
                } catch (GpuOutOfMemoryException expected) {
                    continue;
                }
            }
        }
    }

    static final class Job {
        private static final GpuPool POOL = GpuPool.builder().simulated(1 << 30).build();

        public static void main(String[] args) {
            for (int i = 0; i < 500; i++) {
                try {
                    POOL.allocate(1L << 31);
                } catch (GpuOutOfMemoryException expected) {
                    continue;
                }
            }
        }
    }
}
