package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** Where the library is loaded from, and what a user is told when it cannot be. */
@EnabledOnOs(OS.LINUX)
class LoadingTest {
    private static final String ALLOCATED = "allocated 4096 with ";

    private Path root;
    private LoadingJvm jvm;

    @BeforeEach
    void createDirectories(@TempDir Path directory) throws IOException {
        root = directory.toRealPath();
        jvm = new LoadingJvm(root);
    }

    @Test
    void loadsFromTheTempDirectoryAndLeavesNothing() throws Exception {
        assertThat(jvm.probe("allocate")).startsWith(ALLOCATED + jvm.temp);
        jvm.assertNothingIsLeft();
    }

    @Test
    void aNoexecTempDirectoryIsPassedOver() throws Exception {
        jvm.options("-Djava.io.tmpdir=" + noexec(jvm.temp));
        assertThat(jvm.probe("allocate")).startsWith(ALLOCATED + jvm.home);
    }

    @Test
    void aReadOnlyTempDirectoryIsPassedOver() throws Exception {
        jvm.options("-Djava.io.tmpdir=" + readOnly(jvm.temp));
        assertThat(jvm.probe("allocate")).startsWith(ALLOCATED + jvm.home);
    }

    @Test
    void aFullTempDirectoryAndAMissingHomeArePassedOver() throws Exception {
        assumeTrue(jvm.mount(jvm.temp, "size=64k"), "this machine allows no private mount");
        Files.delete(jvm.home);
        assertThat(jvm.probe("allocate")).startsWith(ALLOCATED + jvm.work);
    }

    @Test
    void withNoUsableDirectoryTheErrorNamesEachCauseAndTheProperty() throws Exception {
        Path temp = noexec(jvm.temp);
        Path work = readOnly(jvm.work);
        Files.delete(jvm.home);
        assertThat(jvm.options("-Djava.io.tmpdir=" + temp, "-Duser.dir=" + work).probe("allocate"))
                .startsWith("refused: ")
                .contains(temp.equals(jvm.temp) ? temp + " (mounted noexec)" : "cannot open shared object file")
                .contains(work.equals(jvm.work) ? work + " (Read-only file system)" : work + " (")
                .contains(jvm.home + " (no such directory)", "set -Dlazyfree.tmpdir");
    }

    @Test
    void thePropertyThatTheErrorNamesChoosesTheDirectory() throws Exception {
        Path chosen = Files.createDirectory(root.resolve("with a space"));
        assertThat(jvm.options("-Dlazyfree.tmpdir=../with a space").probe("allocate")).startsWith(ALLOCATED + chosen);
        assertThat(chosen).isEmptyDirectory();
    }

    @Test
    void aChosenDirectoryHasNoFallbackAndAFailedLoadCanBeRepeated() throws Exception {
        Path missing = root.resolve("missing");
        String output = jvm.options("-Dlazyfree.tmpdir=" + missing).probe("allocate", "forget-tmpdir", "allocate");
        assertThat(output.lines()).satisfiesExactly(
                line -> assertThat(line).startsWith("refused: ").contains(missing + " (no such directory)"),
                line -> assertThat(line).startsWith("forgot"),
                line -> assertThat(line).startsWith(ALLOCATED + jvm.temp));
    }

    @Test
    void emptyPropertiesCountAsUnset() throws Exception {
        assertThat(jvm.options("-Dlazyfree.tmpdir=", "-Dlazyfree.library=").probe("allocate"))
                .startsWith(ALLOCATED + jvm.temp);
    }

    @Test
    void aNamedLibraryIsLoadedInPlace() throws Exception {
        Path library = installLibrary();
        assertThat(jvm.options("-Dlazyfree.library=" + library).probe("allocate")).isEqualTo(ALLOCATED + library);
    }

    @Test
    void aNamedLibraryMayHaveBeenLoadedForItsCApi() throws Exception {
        Path library = installLibrary();
        jvm.options("-Dlazyfree.library=" + library, "-Djava.library.path=" + library.getParent());
        assertThat(jvm.probe("preload", "allocate")).startsWith("preloaded\n" + ALLOCATED);
        jvm.assertNothingIsLeft();
    }

    @Test
    void aNamedLibraryThatIsMissingIsReported() throws Exception {
        assertThat(jvm.options("-Dlazyfree.library=missing.so").probe("availability"))
                .contains("-Dlazyfree.library=missing.so", jvm.work.resolve("missing.so").toString());
    }

    @Test
    void aNamedLibraryThatIsAnotherOneIsReported() throws Exception {
        Path other = Path.of(System.getProperty("java.home"), "lib", "libprefs.so");
        assertThat(jvm.options("-Dlazyfree.library=" + other).probe("availability"))
                .contains("cannot load lazyfree's native library", "-Dlazyfree.library=" + other, "Native.start");
    }

    @Test
    void twoClassLoadersBothWork() throws Exception {
        assertThat(jvm.probe("class-loaders").lines()).hasSize(2).allMatch(line -> line.startsWith(ALLOCATED));
        jvm.assertNothingIsLeft();
    }

    @Test
    void twoClassLoadersBothWorkWithANamedLibrary() throws Exception {
        Path library = installLibrary();
        assertThat(jvm.options("-Dlazyfree.library=" + library).probe("class-loaders").lines())
                .hasSize(2).allMatch(line -> line.startsWith(ALLOCATED) && line.contains(library.toString()));
        jvm.assertNothingIsLeft();
    }

    @Test
    void manyJvmsAtOnceAllWorkAndNoFilesPileUp() throws Exception {
        List<Process> processes = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            processes.add(jvm.startProbe("allocate"));
        }
        for (Process process : processes) {
            assertThat(LoadingJvm.finish(process)).startsWith(ALLOCATED + jvm.temp);
        }
        jvm.assertNothingIsLeft();
    }

    @Test
    void withoutADriverClassesLoadAndTheCheckSaysWhy() throws Exception {
        assertThat(jvm.probe("classes", "availability").lines()).satisfiesExactly(
                line -> assertThat(line).startsWith("initialised").contains("GpuPool", "LazyFreeCache"),
                // A machine with a driver has its GPUs hidden instead.
                line -> assertThat(line).containsAnyOf("libcuda", "NVIDIA driver", "CUDA_VISIBLE_DEVICES"));
    }

    @Test
    void onAnUnsupportedPlatformClassesLoadAndTheCheckSaysWhy() throws Exception {
        assertThat(jvm.options("-Dos.arch=sparcv9").probe("classes", "availability").lines()).satisfiesExactly(
                line -> assertThat(line).startsWith("initialised").contains("GpuPool", "LazyFreeCache"),
                line -> assertThat(line).contains("no native library for linux-sparcv9", "-Dlazyfree.library"));
    }

    private Path installLibrary() throws IOException {
        String platform = "linux-" + System.getProperty("os.arch").replace("amd64", "x86_64");
        Path library = root.resolve("liblazyfree.so");
        try (InputStream in = GpuPool.class.getResourceAsStream("native/" + platform + "/liblazyfree.so")) {
            Files.copy(in, library);
        }
        return library;
    }

    /**
     * Where no mount can be made, a directory named {@code $LIB} stands in. It too can be written to but
     * not loaded from, because the linker expands that name.
     */
    private Path noexec(Path directory) throws IOException, InterruptedException {
        assumeTrue(System.getProperty("core.emulator") == null, "qemu executes no file, so it ignores noexec");
        return jvm.mount(directory, "noexec") ? directory : Files.createDirectory(directory.resolve("$LIB"));
    }

    /** Where no mount can be made, {@code /proc} stands in: not even root can create a file there. */
    private Path readOnly(Path directory) throws InterruptedException {
        return jvm.mount(directory, "ro") ? directory : Path.of("/proc");
    }
}
