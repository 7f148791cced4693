package io.lazyfree;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.function.Predicate;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Class loaders that come and go, and jars that were relocated. */
class LoadingAgainTest {
    private static final String OWN_CLASSES = "[io.lazyfree.GpuInfo, io.lazyfree.GpuOutOfMemoryException, "
            + "io.lazyfree.InvalidPointerException, io.lazyfree.GpuDriverException, io.lazyfree.DoubleFreeException]";

    @TempDir
    private Path root;

    @ParameterizedTest
    @ValueSource(strings = {"close", "forget"})
    void redeployingLeavesNothingWhetherOrNotThePoolsWereClosed(String scenario) throws Exception {
        assertThat(serve(scenario).lines()).contains("left: []", "ended traces: 4", "copies: 1");
    }

    @Test
    @EnabledOnOs(OS.LINUX)
    void theIdleTimeoutsThreadEndsWhenADroppedPoolIsCollected() throws Exception {
        assertThat(serve("timer").lines()).contains("dropped: [lazyfree-idle]", "timers: []");
    }

    @Test
    void aHostViewOutlastsItsClassLoader() throws Exception {
        assertThat(serve("view").lines()).contains("read: 42", "left: []");
    }

    @Test
    void twoLiveClassLoadersShareTheLibraryAndKeepTheirOwnClassesAndNames() throws Exception {
        assertThat(serve("together").lines()).contains("first: " + OWN_CLASSES, "second: " + OWN_CLASSES,
                "names: [accepted, java.lang.IllegalArgumentException]", "live bytes: 0", "copies: 1");
    }

    @ParameterizedTest
    @ValueSource(strings = {"evicted-dropped", "evicted-closed"})
    void aPoolThatWasTakenOutOfJmxLeavesItsSuccessorThere(String scenario) throws Exception {
        assertThat(serve(scenario).lines()).contains("successor: accepted", "listed: true");
    }

    @Test
    void aPoolOfTheSystemClassLoaderLeavesItsSuccessorInJmxToo() throws Exception {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        ObjectName name = new ObjectName("io.lazyfree:type=GpuPool,name=evicted");
        GpuPool first = Fixtures.simulated().jmxName("evicted").build();
        server.unregisterMBean(name);
        try (GpuPool second = Fixtures.simulated().limit(4 << 20).jmxName("evicted").build()) {
            first.close();
            assertThat(server.getAttribute(name, "LimitBytes")).isEqualTo(second.limit());
            assertThat(server.isInstanceOf(name, GpuPoolMXBean.class.getName())).isTrue();
        }
        assertThat(server.isRegistered(name)).isFalse();
    }

    @Test
    void aRelocatedJarWorksBesideTheOriginal() throws Exception {
        assertThat(serve("relocated", relocate(name -> true)).lines())
                .contains("original: " + OWN_CLASSES, "relocated: " + moved(OWN_CLASSES));
    }

    @Test
    void aRelocationThatLeavesTheLibraryBehindIsNamed() throws Exception {
        Process server = start("relocated", relocate(name -> name.endsWith(".class")));
        assertThat(new String(server.getInputStream().readAllBytes(), ISO_8859_1))
                .contains("UnsupportedOperationException", "has been relocated, so its resources must move");
    }

    private String serve(String scenario, String... jars) throws Exception {
        String output = LoadingJvm.finish(start(scenario, jars));
        assertThat(output).doesNotContain("WARNING in native method", "WARNING: JNI");
        return output;
    }

    private Process start(String scenario, String... jars) throws IOException {
        List<String> arguments = new ArrayList<>(List.of("-Xcheck:jni", "--enable-native-access=ALL-UNNAMED",
                "-cp", LoadingJvm.PROBE_CLASSES.toString(), LoadingServer.class.getName(),
                scenario, LoadingJvm.JAR.toString()));
        arguments.addAll(List.of(jars));
        return new LoadingJvm(root).start(arguments.toArray(String[]::new));
    }

    /** The new name is as long as the old, so a class file stays sound. */
    private static String moved(String text) {
        return text.replace("io/lazyfree/", "my/lazyfree/").replace("io.lazyfree.", "my.lazyfree.");
    }

    /** Makes a jar of the application and lazyfree, in which the chosen entries have moved. */
    private String relocate(Predicate<String> moves) throws IOException {
        Path jar = root.resolve("relocated.jar");
        try (ZipFile in = new ZipFile(LoadingJvm.JAR.toFile());
                ZipOutputStream out = new ZipOutputStream(Files.newOutputStream(jar))) {
            out.setLevel(0);
            for (ZipEntry entry : Collections.list(in.entries())) {
                String name = entry.getName();
                put(out, moves.test(name) ? moved(name) : name, in.getInputStream(entry).readAllBytes());
            }
            String app = "io/lazyfree/LoadingApp.class";
            put(out, moved(app), Files.readAllBytes(LoadingJvm.PROBE_CLASSES.resolve(app)));
        }
        return jar.toString();
    }

    private static void put(ZipOutputStream out, String name, byte[] bytes) throws IOException {
        out.putNextEntry(new ZipEntry(name));
        byte[] content = name.endsWith(".class") ? moved(new String(bytes, ISO_8859_1)).getBytes(ISO_8859_1) : bytes;
        // Under -Xcheck:jni, each native call of the deflater copies the whole array that it is given.
        for (int start = 0; start < content.length; start += 4096) {
            out.write(Arrays.copyOfRange(content, start, Math.min(start + 4096, content.length)));
        }
    }
}
