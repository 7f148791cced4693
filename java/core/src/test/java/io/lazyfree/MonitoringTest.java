package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import io.lazyfree.tasks.Budget;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.logging.Level;
import java.util.stream.Stream;
import javax.management.JMX;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

class MonitoringTest {
    @TempDir
    Path folder;

    @Test
    void countersAreInJmxUntilThePoolCloses() throws Exception {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        ObjectName name = new ObjectName("io.lazyfree:type=GpuPool,name=trainer");
        try (GpuPool pool = simulated().jmxName("trainer").build(); DeviceBuffer buffer = pool.buffer(1234)) {
            assertThat(server.getAttribute(name, "LiveBytes")).isEqualTo(buffer.size());
            assertThatIllegalArgumentException().isThrownBy(simulated().jmxName("trainer")::build);
        }
        assertThat(server.isRegistered(name)).isFalse();
    }

    @Test
    void jmxShowsTheLimitAndWhoHoldsWhatAndCanTrimAndDump() throws Exception {
        String odd = "a,b=\"c\"*";
        GpuPoolMXBean bean = JMX.newMXBeanProxy(ManagementFactory.getPlatformMBeanServer(),
                new ObjectName("io.lazyfree:type=GpuPool,name=" + ObjectName.quote(odd)), GpuPoolMXBean.class);
        try (GpuPool pool = simulated().limit(8 * MIB).jmxName(odd).flightRecorder(folder).build();
                Budget tenant = Budget.of(pool, odd, 4 * MIB)) {
            try (BufferScope first = tenant.child("job", MIB).scope();
                    BufferScope second = tenant.child("job", MIB).scope()) {
                first.buffer(100, GpuStream.DEFAULT, AllocationTag.of(odd));
                second.buffer(20);
                assertThatThrownBy(() -> pool.allocate(9 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
                assertThat(bean.getLiveBytesByTag()).isEqualTo(Map.of(odd, 100L, "untagged", 20L));
                assertThat(bean.getUsedBytesByBudget()).isEqualTo(Map.of(odd, 512L, odd + "/job", 512L));
                assertThat(List.of(bean.getFailures(), bean.getLimitBytes(), bean.getDeviceFreeBytes()))
                        .containsExactly(1L, 8 * MIB, pool.deviceFreeBytes());
                assertThat(Path.of(bean.dump(""))).hasParent(folder).content().contains(",100,");
                assertThat(Path.of(bean.dump(folder.resolve("now.csv").toString()))).hasFileName("now.csv").exists();
            }
            assertThat(bean.getUsedBytesByBudget()).isEmpty();
            assertThat(bean.trim()).isEqualTo(2 * MIB);
            assertThat(pool.name()).isEqualTo(odd);
        }
    }

    @Test
    void aRuntimeWithoutJmxOrJfrWorksAndJmxNameSaysWhatIsMissing() throws Exception {
        Process job = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "--limit-modules", "java.base", "-cp", LoadingJvm.JAR + File.pathSeparator + LoadingJvm.PROBE_CLASSES,
                Minimal.class.getName(), folder.toString()).redirectErrorStream(true).start();
        String output = new String(job.getInputStream().readAllBytes());
        assertThat(job.waitFor()).as(output).isZero();
        assertThat(output).contains("WARNING: small: out of GPU memory", "jmxName needs the module java.management");
        assertThat(folder.resolve("dump.csv")).exists();
        assertThat(folder.resolve("trace.csv")).as("no pool was made").doesNotExist();
    }

    static final class Minimal {
        public static void main(String[] args) {
            GpuPoolBuilder builder = GpuPool.builder().simulated(1L << 30).limit(8 << 20).name("small").debug(true);
            try (GpuPool pool = builder.flightRecorder(Path.of(args[0], "dump.csv")).build()) {
                pool.addSpillHandler(bytes -> false);
                pool.allocate(6 << 20);
                pool.allocate(6 << 20);
            } catch (GpuOutOfMemoryException expected) {
                System.out.println(expected.verdict());
            }
            try {
                builder.jmxName("x").recordTrace(Path.of(args[0], "trace.csv")).build();
            } catch (UnsupportedOperationException e) {
                System.out.println(e.getMessage());
            }
        }
    }

    @Test
    void growthRemapSpillAndOutOfMemoryAreFlightEvents() throws Exception {
        Path file = folder.resolve("pool.jfr");
        try (Recording recording = new Recording(); GpuPool pool = simulated().name("etl").limit(12 * MIB).build()) {
            recording.start();
            long first = pool.allocate(4 * MIB);
            pool.allocate(6 * MIB);
            pool.free(first);
            pool.allocate(6 * MIB);
            pool.addSpillHandler(bytes -> false);
            assertThatThrownBy(() -> pool.allocate(2 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
            recording.dump(file);
        }
        assertThat(RecordingFile.readAllEvents(file)).allMatch(event -> event.getString("pool").equals("etl"))
                .extracting(event -> event.getEventType().getName().replace("io.lazyfree.", ""), event -> event.getLong(
                        Stream.of("bytes", "neededBytes", "requestedBytes").filter(event::hasField).findAny().get()))
                .containsExactlyInAnyOrder(tuple("Growth", 4 * MIB), tuple("Growth", 6 * MIB), tuple("Growth", 2 * MIB),
                        tuple("Remap", 4 * MIB), tuple("Spill", 2 * MIB), tuple("OutOfMemory", 2 * MIB));
    }

    @Test
    void theNativeLogReachesTheJvmsLogging() {
        try (Fixtures.Log log = new Fixtures.Log(Level.FINE); GpuPool pool = simulated().name("etl").build()) {
            pool.free(pool.allocate(6 * MIB));
            assertThat(log.messages()).contains("etl: mapped 6 MiB of new and 0 B of idle memory; holding 6 MiB");
        }
    }

    @Test
    void aTraceIsRecordedAndNeverOverwritten() throws Exception {
        Path file = folder.resolve("run.csv");
        for (long size : List.of(100, 200)) {
            try (GpuPool pool = simulated().recordTrace(file).build()) {
                pool.free(pool.allocate(size));
            }
        }
        assertThat(Files.readString(file).replaceAll("#.*\n", "")).matches("Thread,Time,Action,Pointer,Size,Stream\n"
                + "\\d+,\\d\\d:\\d\\d:\\d\\d\\.\\d{6},allocate,(0x\\w+),100,0x0\n[\\d,:.]+free,\\1,100,0x0\n");
        assertThat(folder.toFile().list()).hasSize(2);
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void aFullDiskStopsTheRecordingWithOneWarning() {
        try (Fixtures.Log log = new Fixtures.Log(Level.WARNING)) {
            try (GpuPool pool = simulated().recordTrace(Path.of("/dev/full")).build()) {
                for (int i = 0; i < 100_000; i++) {
                    pool.free(pool.allocate(100));
                }
            }
            assertThat(log.messages()).filteredOn(message -> message.contains("stopped recording")).singleElement()
                    .asString().contains("No space left");
        }
    }
}
