package io.lazyfree.examples;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Runs the guides' programs as a reader without a GPU does, each in a JVM of its own. */
@Timeout(value = 300, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class ExamplesTest {
    @TempDir
    Path directory;

    private String outputOf(ProcessBuilder command) throws IOException, InterruptedException {
        Process process = command.directory(directory.toFile()).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes());
        assertThat(process.waitFor()).as(output).isZero();
        return output;
    }

    private static ProcessBuilder java(String... arguments) {
        List<String> command = new ArrayList<>(List.of(System.getProperty("java.home") + "/bin/java",
                "--enable-native-access=ALL-UNNAMED", "-cp", System.getProperty("java.class.path")));
        command.addAll(List.of(arguments));
        return new ProcessBuilder(command);
    }

    private String simulated(Class<?> example) throws IOException, InterruptedException {
        return outputOf(java(example.getName(), "--simulated"));
    }

    @Test
    @EnabledOnOs(value = OS.LINUX, architectures = "amd64")
    void anUnchangedProgramSeesTheAgentsLimit() throws Exception {
        outputOf(new ProcessBuilder(System.getProperty("project.root") + "/tests/driver/build.sh", "driver"));
        ProcessBuilder command =
                java("-javaagent:" + System.getProperty("agent.jar") + "=limit=256m", AgentExample.class.getName());
        command.environment().put("LD_LIBRARY_PATH", directory.resolve("driver").toString());
        assertThat(outputOf(command)).contains("lazyfree: serving JCudaDriver", "256 of 256 MiB are free");
    }

    @Test
    void thePoolReusesMemory() throws Exception {
        assertThat(simulated(PoolExample.class)).contains("[1.0, 2.0, 3.0] came back").containsPattern("9.. of 1001");
    }

    @Test
    void noRequestOfTheServerFails() throws Exception {
        assertThat(simulated(ServingExample.class)).contains("answers equal the CPU's", "\n0 failures");
    }

    @Test
    void noTaskFails() throws Exception {
        assertThat(simulated(TasksExample.class)).contains("8 tasks gave the right sum", "with 0 failures");
    }

    @Test
    void aFailureNamesItsHoldersAndLeavesADump() throws Exception {
        assertThat(simulated(OutOfMemoryExample.class)).contains("largest holders: activations");
        assertThat(Files.readString(directory.resolve("build/dumps/lazyfree.csv"))).contains("#lazyfree failed");
    }
}
