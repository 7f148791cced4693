package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What happens in a shutdown hook is what would have happened before. */
class LoadingShutdownTest {
    private LoadingJvm jvm;

    @BeforeEach
    void createDirectories(@TempDir Path root) throws IOException {
        jvm = new LoadingJvm(root);
    }

    @Test
    void aLeakIsReportedOnceWithItsStack() throws Exception {
        assertThat(run("INFO")).containsOnlyOnce("closed with live blocks: forgotten")
                .contains("was never freed", "LoadingShutdownProbe.main").endsWith("closed");
    }

    @Test
    void aLoggerThatWasTurnedOffStaysSo() throws Exception {
        assertThat(run("OFF")).isEqualTo("closed");
    }

    @Test
    void theFirstUseMayComeFromAHook() throws Exception {
        assertThat(run("first-use")).contains("spilled 6291456", "live blocks: forgotten").endsWith("live 12345");
        assertThat(jvm.work.resolve("trace.csv")).content().contains(",12345,").endsWith("#lazyfree end\n");
        assertThat(jvm.work.resolve("spills")).isEmptyDirectory();
    }

    private String run(String scenario) throws Exception {
        return LoadingJvm.finish(jvm.start("--enable-native-access=ALL-UNNAMED", "-cp",
                LoadingJvm.JAR + File.pathSeparator + LoadingJvm.PROBE_CLASSES,
                LoadingShutdownProbe.class.getName(), scenario));
    }
}
