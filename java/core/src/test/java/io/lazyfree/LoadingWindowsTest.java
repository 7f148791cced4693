package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Windows cannot delete a library that is loaded, so its file outlasts the JVM. */
@EnabledOnOs(OS.WINDOWS)
class LoadingWindowsTest {
    private LoadingJvm jvm;

    @BeforeEach
    void createDirectories(@TempDir Path root) throws IOException {
        jvm = new LoadingJvm(root);
    }

    @Test
    void eachJvmDeletesTheFileOfTheLast() throws Exception {
        for (int run = 0; run < 3; run++) {
            assertThat(jvm.probe("cache")).isEqualTo("made");
            assertThat(jvm.temp.toFile().list()).hasSize(1);
        }
    }

    @Test
    void theWorkingDirectoryIsNotUsed() throws Exception {
        Files.delete(jvm.temp);
        Files.delete(jvm.home);
        assertThat(jvm.probe("cache")).contains("refused: ", jvm.temp + " (no such directory)", "-Dlazyfree.tmpdir");
        assertThat(jvm.work).isEmptyDirectory();
    }
}
