package io.lazyfree.compatibility;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.lazyfree.GpuPool;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.logging.Logger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What scripts and configuration files know of the latest release. A new one adds names, and changes none. */
class SettingNamesTest {
    @TempDir
    private Path folder;

    private record Run(int code, String out, String err) {}

    private Run java(String arguments) throws Exception {
        List<String> command = new ArrayList<>(List.of(Path.of(System.getProperty("java.home"), "bin", "java") + "",
                "-XX:TieredStopAtLevel=1"));
        for (String word : arguments.split(" ")) {
            command.add(word.replace("TOOLS", System.getProperty("tools.jar"))
                    .replace("AGENT", System.getProperty("agent.jar")));
        }
        Path err = folder.resolve("stderr");
        ProcessBuilder builder = new ProcessBuilder(command).directory(folder.toFile()).redirectError(err.toFile());
        builder.environment().put("LAZYFREE_LOG", "debug");
        Process process = builder.start();
        String out = new String(process.getInputStream().readAllBytes());
        return new Run(process.waitFor(), out, Files.readString(err));
    }

    private static void assertMembers(JsonNode object, String names) {
        assertThat(object.fieldNames()).toIterable().contains(names.split(" "));
    }

    @ParameterizedTest
    @CsvSource({"device, 1", "simulated, 1g", "strategy, pool", "strategy, driver_pool", "strategy, eager",
        "memory, device", "memory, managed", "memory, pinned_host", "limit, 8g", "limit, 80%", "initialSize, 1g",
        "initialSize, 10%", "headroom, 512MB", "maxIdle, 1 GiB", "debug, true", "trace, run.csv", "jmxName, x",
        "frugal, true", "plainSegments, true", "peerAccess, true", "freeLeaks, true", "poison, true", "name, x",
        "flightRecorder, dumps/"})
    void thePoolsOptions(String name, String value) {
        assertThatNoException().isThrownBy(() -> GpuPool.builder().option(name, value));
    }

    @ParameterizedTest
    @CsvSource({"pool, true", "cache, false"})
    void theAgentsOptions(String mode, boolean zero) throws Exception {
        Run run = java("-javaagent:AGENT=mode=" + mode + ",zero=" + zero + ",poison=" + !zero + ",repairs=" + zero
                + ",limit=80%,cacheLimit=1g,initialSize=1g,headroom=1g,maxIdle=1g,frugal=true,debug=true,trace=run.csv,"
                + "flightRecorder=dump.csv,jmxName=x,name=x -version");
        assertThat(run.code()).as(run.err()).isZero();
    }

    @ParameterizedTest
    @CsvSource({"lazyfree.library", "lazyfree.tmpdir"})
    void theLoadersPropertiesAndDoctorsFlags(String property) throws Exception {
        Run run = java("-D" + property + "=nowhere -jar TOOLS doctor --device 0 --json");
        assertThat(run.code()).as(run.err()).isEqualTo(3);
        assertThat(run.out()).contains("nowhere");
        JsonNode json = new ObjectMapper().readTree(run.out());
        assertMembers(json, "healthy checks");
        assertMembers(json.at("/checks/0"), "status subject detail fix");
    }

    @Test
    void replaysFlagsAndJsonAndTheLogsVariable() throws Exception {
        Files.writeString(folder.resolve("t.csv"), "Action,Pointer,Size\nallocate,256,1\nallocate,512,99000000\n");
        Run run = java("-jar TOOLS replay t.csv --simulated 1g --limit 8m --initial-size 2m --headroom 1m --max-idle 1g"
                + " --strategy pool --memory device --frugal=false --plain-segments --find-limit"
                + " --html page.html --quiet --json");
        assertThat(run.code()).as(run.err()).isOne();
        assertThat(run.err()).contains("DEBUG");
        JsonNode json = new ObjectMapper().readTree(run.out());
        assertMembers(json, "completed notes job failures");
        assertMembers(json.get("trace"),
                "file format rows allocations streams peakLiveBytes sizeKeyedCacheBytes cutOff began seconds");
        assertMembers(json.get("device"), "name simulated totalBytes limitBytes");
        assertMembers(json.get("outOfMemory"),
                "line time verdict requestedBytes neededBytes liveBytes idleBytes deviceFreeBytes message holders");
        assertMembers(json.get("recordedFailures"), "inTrace reproduced served rescued reachedCaller inferred reports");
        assertMembers(json.get("pool"), "allocations frees reuses driverCalls remaps liveBytes reservedBytes"
                + " peakLiveBytes peakReservedBytes leftOut");
        assertMembers(json.get("peak"), "line time liveBytes holders");
        assertMembers(json.get("smallestLimit"), "toCompleteBytes toAvoidRealFailuresBytes toServeFailuresBytes");
    }

    @Test
    void replaysJsonForADump() throws Exception {
        Files.copy(Path.of(System.getProperty("project.root"),
                "java/tools/src/test/resources/recorded/format-2-dump.csv"), folder.resolve("dump.csv"));
        JsonNode json = new ObjectMapper().readTree(java("-jar TOOLS replay dump.csv --no-find-limit --json").out());
        assertMembers(json.get("job"), "pool options device");
        assertMembers(json.at("/failures/0"), "line time requestedBytes tag verdict budget reproduced holders");
        assertMembers(json.at("/failures/0/holders/0"), "tag bytes blocks");
    }

    @Test
    void theRemainingFlags() throws Exception {
        // Picocli refuses an unknown flag before the command can look for the trace or the GPU.
        Run run = java("-jar TOOLS replay missing.csv --device 0 --snapshot-device 0 --no-find-limit -q");
        assertThat(run.err()).containsAnyOf("no GPU to replay on", "missing.csv: ").doesNotContain("Usage");
        assertThat(java("-jar TOOLS --help").out()).contains("-h, --help", "-V, --version");
    }

    @Test
    void theLogger() {
        List<String> messages = new ArrayList<>();
        Logger logger = Logger.getLogger("io.lazyfree");
        logger.setFilter(record -> !messages.add(record.getMessage()));
        try (GpuPool pool = GpuPool.builder().simulated(1 << 30).build()) {
            pool.allocate(1);
        } finally {
            logger.setFilter(null);
        }
        assertThat(messages).isNotEmpty();
    }
}
