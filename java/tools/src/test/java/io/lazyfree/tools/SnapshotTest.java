package io.lazyfree.tools;

import static io.lazyfree.tools.Fixtures.MIB;
import static io.lazyfree.tools.Fixtures.run;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import io.lazyfree.tools.Fixtures.Run;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import net.razorvine.pickle.Pickler;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

class SnapshotTest {
    private static final long NOON = 1_772_452_800_000_000L;
    private static final List<Object> FRAMES = List.of(frame("CUDACachingAllocator.cpp", "malloc"),
            frame("/venv/site-packages/torch/nn/modules/linear.py", "forward"), frame("C:\\job\\model.py", "attend"));

    private static final List<Object> HISTORY = List.of(entry("segment_alloc", 0x1000, 20), entry("alloc", 0x1000, 4),
            entry("free_requested", 0x9000, 3), entry("free_completed", 0x9000, 3), entry("alloc", 0x9000, 1),
            Map.of("action", "oom", "size", 60 * MIB, "stream", 0, "device_free", 0, "time_us", NOON + 2_000_000),
            entry("free_requested", 0x1000, 4), entry("free_completed", 0x1000, 4));
    private static final List<Object> SEGMENTS = List.of(Map.of("device", 1, "address", 0x9000, "stream", 0, "blocks",
            List.of(block("active_allocated", 1), block("inactive", 5), block("active_allocated", 8))));

    @TempDir
    Path directory;

    private static Map<String, Object> frame(String file, String function) {
        return Map.of("filename", file, "name", function, "line", 7);
    }

    private static Map<String, Object> entry(String action, long address, long mib) {
        return Map.of("action", action, "addr", address, "size", mib * MIB, "stream", 0, "time_us", NOON,
                "frames", FRAMES);
    }

    private static Map<String, Object> block(String state, long mib) {
        return Map.of("state", state, "size", mib * MIB, "requested_size", mib * MIB);
    }

    private static byte[] twoDevices() throws IOException {
        List<Object> busier = Stream.<Object>generate(() -> entry("alloc", 0x10, 1)).limit(20).toList();
        return new Pickler().dumps(Map.of("segments", SEGMENTS, "device_traces", List.of(busier, HISTORY)));
    }

    private Run replay(byte[] pickle, String... flags) throws IOException {
        Path file = Files.write(directory.resolve("snapshot.pickle"), pickle);
        return run(Stream.concat(Stream.of("replay", file, "--simulated=64m"), Arrays.stream(flags)).toArray());
    }

    @Test
    void takesTheDeviceThatRanOutWithTheBlocksFromBeforeItsHistory() throws IOException {
        Run run = replay(twoDevices(), "--json");
        assertThat(run.code()).isEqualTo(Main.OUT_OF_MEMORY);
        assertThat(run.number("trace", "allocations")).isEqualTo(2);
        assertThat(run.number("trace", "peakLiveBytes")).isEqualTo(5 * MIB);
        assertThat(run.number("peak", "liveBytes")).isEqualTo(15 * MIB);
        assertThat(run.number("smallestLimit", "toServeFailuresBytes")).isBetween(73 * MIB, 76 * MIB);
        assertThat(replay(twoDevices()).out()).contains("This is device 1", "11 MiB was live in 2 blocks",
                "on line 6 at 2026-03-02 12:00:02.000 UTC. It reached the caller.", "2 blocks  model.py:7 attend");
    }

    @Test
    void takesTheDeviceThatIsAskedFor() throws IOException {
        assertThat(replay(twoDevices(), "--json", "--snapshot-device=0").number("trace", "allocations")).isEqualTo(20);
        assertThat(replay(twoDevices(), "--snapshot-device=2").err()).contains("nothing of device 2; it has [0, 1]");
    }

    @Test
    void takesTheDeviceThatHoldsMemory() throws IOException {
        // PyTorch notes each snapshot in the history of every device.
        List<Object> marks = List.of(entry("snapshot", 0, 0), entry("snapshot", 0, 0));
        List<Object> churn = Stream.generate(() -> Stream.<Object>of(entry("alloc", 1, 1), entry("free", 1, 1)))
                .limit(20).flatMap(pair -> pair).toList();
        for (List<Object> other : List.of(marks, churn)) {
            byte[] pickle = new Pickler().dumps(
                    Map.of("segments", SEGMENTS, "device_traces", List.of(other, marks.subList(0, 1), other)));
            assertThat(replay(pickle).out()).contains("This is device 1").containsPattern("Peak live +9 MiB");
        }
    }

    @Test
    void keysThatAreNoNamesArePassedOver() throws IOException {
        Map<Object, Object> root = Map.of("segments", SEGMENTS, 1, 1, 1.5, 1, "k".repeat(1000), 1);
        assertThat(replay(new Pickler().dumps(root)).out()).containsPattern("Peak live +9 MiB");
    }

    @Test
    void withoutAHistoryTheLiveBlocksAreAll() throws IOException {
        for (Object root : List.of(SEGMENTS, Map.of("segments", SEGMENTS, "device_traces", List.of(List.of())))) {
            assertThat(replay(new Pickler().dumps(root)).out()).contains("has no history")
                    .containsPattern("Peak live +9 MiB");
        }
    }

    private static byte[] raw(String instructions) {
        return ("\u0080\u0002" + instructions).getBytes(ISO_8859_1);
    }

    static Stream<Arguments> refusals() throws IOException {
        return Stream.of(
                arguments(raw("cdecimal\nDecimal\n(U\u00011tR."), "names Python classes or functions"),
                arguments(raw("X\u00ff\u00ff\u00ff\u007fabc"), "a string above the limit of 16 MiB"),
                arguments(raw("(".repeat(200_000)), "nested beyond the limit"),
                arguments(raw("}]q\0h\0aNs."), "stands as a key"),
                arguments(raw("}(]q\0h\0aNu."), "stands as a key"),
                arguments(raw("N" + "\u0085".repeat(200_000) + "."), "not a PyTorch memory snapshot"),
                arguments(new Pickler().dumps(Map.of("device_traces",
                        Collections.nCopies(200, Collections.nCopies(1000, HISTORY.get(1))))), "repeats its entries"),
                arguments(Arrays.copyOf(twoDevices(), 300), "cut short"),
                arguments(new Pickler().dumps(Map.of("weights", 1)), "not a PyTorch memory snapshot"),
                arguments(new Pickler().dumps(Map.of("segments", 1)), "in place of a list"),
                arguments(new Pickler().dumps(Map.of("device_traces", List.of(List.of(entry("alloc", 1, -1))))),
                        "entry 1 of the snapshot's history: Size \"-1048576\" is negative"));
    }

    @ParameterizedTest(name = "{1}")
    @MethodSource("refusals")
    void refusesWithTheCause(byte[] pickle, String cause) throws IOException {
        Run run = replay(pickle);
        assertThat(run.code()).isEqualTo(Main.BAD_INPUT);
        assertThat(run.err().lines()).singleElement().asString().contains("snapshot.pickle: ", cause);
    }

    @Test
    void aGzippedSnapshotWithAWrongChecksumIsRefused() throws IOException {
        ByteArrayOutputStream packed = new ByteArrayOutputStream();
        try (OutputStream out = new GZIPOutputStream(packed)) {
            out.write(new Pickler().dumps(Map.of("segments", SEGMENTS, "padding", "p".repeat(100_000))));
        }
        byte[] archive = packed.toByteArray();
        assertThat(replay(archive).code()).isZero();
        archive[archive.length - 6] ^= 1;
        assertThat(replay(archive).err()).contains("the gzip data is damaged");
    }

    @Test
    void noChangedByteCrashesTheTool() throws IOException {
        Random random = new Random(1);
        for (int round = 0; round < 200; round++) {
            byte[] pickle = twoDevices();
            pickle[random.nextInt(pickle.length)] = (byte) random.nextInt();
            Run run = replay(pickle, "--no-find-limit");
            assertThat(run.code()).as(run.err()).isBetween(Main.OK, Main.BAD_INPUT);
        }
    }
}
