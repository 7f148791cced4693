package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.condition.OS;

/** A JVM of its own, since a library loads only once. Its temp, home and working directories start empty. */
final class LoadingJvm {
    static final Path JAR = Path.of(System.getProperty("core.jar"));
    static final Path PROBE_CLASSES = Path.of(URI.create(
            LoadingProbe.class.getProtectionDomain().getCodeSource().getLocation().toString()));

    /** Runs the rest of a command with mounts of its own, which needs no privilege where user namespaces are on. */
    private static final List<String> UNSHARE = List.of("unshare", "--map-root-user", "--mount");

    final Path temp;
    final Path home;
    final Path work;

    private final List<String> launcher = new ArrayList<>();
    private final List<String> options = new ArrayList<>();

    LoadingJvm(Path root) throws IOException {
        temp = Files.createDirectory(root.resolve("temp")).toRealPath();
        home = Files.createDirectory(root.resolve("home")).toRealPath();
        work = Files.createDirectory(root.resolve("work")).toRealPath();
        options("-Djava.io.tmpdir=" + temp, "-Duser.home=" + home, "-XX:-UsePerfData", "-XX:TieredStopAtLevel=1");
    }

    LoadingJvm options(String... more) {
        options.addAll(List.of(more));
        return this;
    }

    /** Covers a directory with a file system that only the JVM sees. Returns false if this machine allows none. */
    boolean mount(Path directory, String mountOptions) throws InterruptedException {
        List<String> mount = List.of("sh", "-c", "mount -t tmpfs -o \"$0\" tmpfs \"$1\" && shift && exec \"$@\"",
                mountOptions, directory.toString());
        List<String> trial = Stream.of(UNSHARE, mount, List.of("true")).flatMap(List::stream).toList();
        try {
            if (new ProcessBuilder(trial).start().waitFor() != 0) {
                return false;
            }
        } catch (IOException e) {
            return false;
        }
        if (launcher.isEmpty()) {
            launcher.addAll(UNSHARE);
        }
        launcher.addAll(mount);
        return true;
    }

    /** Runs {@link LoadingProbe} on the class path, and returns all that it printed. */
    String probe(String... arguments) throws IOException, InterruptedException {
        return finish(startProbe(arguments));
    }

    Process startProbe(String... arguments) throws IOException {
        List<String> all = new ArrayList<>(List.of("--enable-native-access=ALL-UNNAMED",
                "-cp", JAR + File.pathSeparator + PROBE_CLASSES, LoadingProbe.class.getName()));
        all.addAll(List.of(arguments));
        return start(all.toArray(String[]::new));
    }

    Process start(String... arguments) throws IOException {
        List<String> command = new ArrayList<>(launcher);
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        command.addAll(options);
        command.addAll(List.of(arguments));
        ProcessBuilder builder = new ProcessBuilder(command).directory(work.toFile()).redirectErrorStream(true);
        // Each of these would add to the output.
        builder.environment().keySet()
                .removeAll(List.of("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "LAZYFREE_LOG"));
        builder.environment().put("LC_ALL", "C");
        // Hides the GPUs of a machine that has some.
        builder.environment().put("CUDA_VISIBLE_DEVICES", "");
        return builder.start();
    }

    static String finish(Process process) throws IOException, InterruptedException {
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8).strip();
        assertThat(process.waitFor()).as("the exit status after %s", output).isZero();
        return output;
    }

    void assertNothingIsLeft() {
        assertThat(List.of(home, work)).allSatisfy(directory -> assertThat(directory).isEmptyDirectory());
        // Windows cannot delete the library, and leaves its folder to the next JVM.
        assertThat(temp.toFile().list()).hasSizeLessThanOrEqualTo(OS.WINDOWS.isCurrentOs() ? 1 : 0);
    }
}
