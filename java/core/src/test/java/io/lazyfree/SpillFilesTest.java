package io.lazyfree;

import static io.lazyfree.Await.collectGarbageUntil;
import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static java.nio.file.attribute.PosixFilePermissions.fromString;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.tasks.SpillStore;
import io.lazyfree.tasks.Spillable;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A store's files have no name, so only Linux lets a test look at them. */
class SpillFilesTest {
    private final GpuPool pool = simulated().limit(2 * MIB).build();
    private Path directory;
    private SpillStore store;

    @BeforeEach
    void open(@TempDir Path root) throws IOException {
        directory = root.toRealPath().resolve("scratch/spills");
        store = SpillStore.create(pool, 0, directory);
    }

    @AfterEach
    void close() {
        store.close();
        pool.close();
    }

    private static byte[] bytes(long size, int seed) {
        byte[] bytes = new byte[(int) size];
        new Random(seed).nextBytes(bytes);
        return bytes;
    }

    private Spillable spilled(long size, int seed) {
        DeviceBuffer buffer = pool.buffer(size);
        buffer.copyFrom(bytes(size, seed));
        Spillable table = store.add(buffer);
        pool.buffer(2 * MIB).close();
        return table;
    }

    private static void assertHolds(Spillable table, int seed) {
        byte[] back = new byte[(int) table.size()];
        try (DeviceBuffer view = table.acquire()) {
            view.copyTo(back);
        }
        assertThat(Arrays.mismatch(back, bytes(back.length, seed))).isNegative();
    }

    private List<Path> files() {
        return Stream.of(new File("/proc/self/fd").listFiles()).map(File::toPath).filter(link -> {
            try {
                return Files.readSymbolicLink(link).startsWith(directory);
            } catch (IOException closedMeanwhile) {
                return false;
            }
        }).toList();
    }

    private static long bytesOnDisk(Path file) throws IOException {
        Process stat = new ProcessBuilder("stat", "--dereference", "--format=%b",
                "/proc/" + ProcessHandle.current().pid() + "/fd/" + file.getFileName()).start();
        return 512 * Long.parseLong(new String(stat.getInputStream().readAllBytes()).strip());
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void manyBuffersShareOnePrivateFileWhoseSpaceIsReusedAndGivenBack() throws IOException {
        List<Spillable> tables = IntStream.range(0, 16).mapToObj(seed -> spilled(MIB, seed)).toList();
        Path file = assertThat(files()).singleElement().actual();
        assertThat(directory).isEmptyDirectory();
        assertThat(Files.getPosixFilePermissions(file)).isEqualTo(fromString("rw-------"));

        tables.subList(1, 15).forEach(Spillable::close);
        assertThat(bytesOnDisk(file)).isLessThan(3 * MIB);
        Spillable late = spilled(2 * MIB, 99);
        assertThat(file).hasSize(16 * MIB);
        tables.get(15).close();
        assertThat(file).hasSize(3 * MIB);
        assertHolds(late, 99);
        assertHolds(tables.get(0), 0);
        store.close();
        assertThat(files()).isEmpty();
    }

    @Test
    void buffersOfOddSizesComeAndGoWithoutHarmingTheirNeighbours() {
        Random random = new Random(1);
        List<Spillable> tables = new ArrayList<>();
        for (int step = 0; step < 400; step++) {
            int size = 1 + random.nextInt(1 << random.nextInt(18));
            tables.add(spilled(size, size));
            if (tables.size() > 20) {
                try (Spillable table = tables.remove(random.nextInt(tables.size()))) {
                    assertHolds(table, (int) table.size());
                }
            }
        }
        tables.forEach(Spillable::close);
        assertThat(store.diskBytes()).isZero();
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void aDirectoryThatIsWipedLosesNothingAndIsMadeAgain() throws IOException {
        for (int round = 0; round < 2; round++) {
            try (Spillable before = spilled(MIB, 1)) {
                Files.delete(directory);
                Files.delete(directory.getParent());
                try (Spillable after = spilled(MIB, 2)) {
                    assertHolds(before, 1);
                    assertHolds(after, 2);
                }
            }
        }
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void soIsOneThatALinkLeadsTo(@TempDir Path root) throws IOException {
        store.close();
        store = SpillStore.create(pool, 0, Files.createSymbolicLink(root.resolve("link"), directory));
        Files.delete(directory);
        assertHolds(spilled(MIB, 1), 1);
    }

    @ParameterizedTest
    @EnabledOnOs(OS.LINUX)
    @ValueSource(strings = {"flipped", "truncated", "swapped"})
    void damageGivesAnErrorAndCostsNoOtherBuffer(String damage) throws IOException {
        Spillable whole = spilled(MIB, 1);
        Spillable hurt = spilled(MIB, 2);
        Path file = files().get(0);
        byte[] original = Files.readAllBytes(file);
        byte[] damaged = Arrays.copyOf(original, original.length - (damage.equals("truncated") ? 1 : 0));
        switch (damage) {
            case "flipped" -> damaged[(int) MIB + 5] ^= 16;
            case "swapped" -> System.arraycopy(original, 0, damaged, (int) MIB, (int) MIB);
            default -> { }
        }
        Files.write(file, damaged);
        assertThatThrownBy(hurt::acquire).isInstanceOf(UncheckedIOException.class)
                .hasMessageContainingAll(directory.toString(), "damaged");
        assertThat(pool.stats().liveBytes()).isZero();
        assertHolds(whole, 1);
        Files.write(file, original);
        assertHolds(hurt, 2);
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void theFilesOfADroppedStoreAreClosed() {
        spilled(MIB, 1);
        assertThat(files()).hasSize(1);
        store = SpillStore.create(pool, 0, directory);
        collectGarbageUntil(() -> files().isEmpty());
    }

    @Test
    void aProcessThatIsKilledLeavesNothing(@TempDir Path root) throws Exception {
        Process job = new LoadingJvm(root).start("--enable-native-access=ALL-UNNAMED", "-cp",
                LoadingJvm.JAR + File.pathSeparator + LoadingJvm.PROBE_CLASSES, Job.class.getName(), directory + "");
        assertThat(job.inputReader().readLine()).isEqualTo("spilled " + 2 * MIB);
        job.destroyForcibly().waitFor();
        assertThat(directory).isEmptyDirectory();
    }

    static final class Job {
        public static void main(String[] args) throws IOException {
            GpuPool pool = GpuPool.builder().simulated(1 << 30).limit(2 << 20).build();
            try (SpillStore store = SpillStore.create(pool, 0, Path.of(args[0]))) {
                store.add(pool.buffer(2 << 20));
                store.add(pool.buffer(2 << 20));
                System.out.println("spilled " + store.diskBytes());
                System.in.read();
            }
        }
    }
}
