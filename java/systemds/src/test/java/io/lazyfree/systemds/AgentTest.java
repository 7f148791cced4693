package io.lazyfree.systemds;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.systemds.internal.AgentOptions;
import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;

/** The shipped jar and the real SystemDS, in JVMs of their own. */
class AgentTest {
    private static final String AGENT = "-javaagent:" + System.getProperty("agent.jar");
    private static final Path ENGINE = Path.of(System.getProperty("systemds.jar"));
    private static final String PROBE = Names.PACKAGE.replace('/', '.') + "AgentProbe";
    private static final String TEST_CLASSES =
            AgentTest.class.getProtectionDomain().getCodeSource().getLocation().getPath();

    @TempDir
    Path folder;

    private String agentOptions = "";

    private List<String> java(int exitCode, String... arguments) throws IOException, InterruptedException {
        List<String> command = new ArrayList<>(List.of(Path.of(System.getProperty("java.home"), "bin", "java") + "",
                "--add-modules", "jdk.incubator.vector", "-XX:TieredStopAtLevel=1"));
        command.addAll(List.of(arguments));
        Process process = new ProcessBuilder(command).directory(folder.toFile()).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes());
        assertThat(process.waitFor()).as(output).isEqualTo(exitCode);
        return output.lines().toList();
    }

    /** Classes in the test's folder hide the engine's. */
    private List<String> probe(boolean inChildLoader, String... options) throws IOException, InterruptedException {
        List<String> path = new ArrayList<>(List.of(folder + "/", TEST_CLASSES, ENGINE.toString()));
        try (Stream<Path> libraries = Files.list(ENGINE.resolveSibling("lib"))) {
            libraries.map(Path::toString).forEach(path::add);
        }
        List<String> arguments = new ArrayList<>(List.of(options));
        arguments.addAll(List.of(AGENT + "=" + agentOptions, "-cp"));
        if (inChildLoader) {
            Path launcher = Path.of("launcher", Launcher.class.getName().replace('.', '/') + ".class");
            Files.createDirectories(folder.resolve(launcher).getParent());
            Files.copy(Path.of(TEST_CLASSES).resolve(launcher.subpath(1, 5)), folder.resolve(launcher));
            arguments.addAll(List.of("launcher", Launcher.class.getName(), PROBE));
            arguments.addAll(path);
        } else {
            arguments.addAll(List.of(String.join(File.pathSeparator, path), PROBE));
        }
        return java(0, arguments.toArray(String[]::new));
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void swapsItsClassesInWhicheverLoaderHasSystemDs(boolean inChildLoader) throws Exception {
        assertThat(probe(inChildLoader)).noneMatch(line -> line.startsWith("lazyfree:")).contains(
                "unified: UnifiedMemoryAllocator", "cache: ours", "allocator: ours", "reserved after the script: 0",
                "statistics end with ours: true", "cleared: [0, 0]", "uncleared: []",
                "when the engine gives up: 1 failure, GpuOutOfMemoryException");
    }

    /** The JVM's log gives the length of each class file as it was defined. */
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void everyPatchedClassIsLoadedInItsPatchedFormAndPassesTheVerifier(boolean inChildLoader) throws Exception {
        Set<String> patched = PatchesTest.patchedClasses();
        probe(inChildLoader, "-Dverify=" + String.join(",", patched).replace('/', '.'),
                "-Xlog:class+load=debug:file=loaded.txt:none");
        String log = Files.readString(folder.resolve("loaded.txt"));
        ClassLoader engine = AgentTest.class.getClassLoader();
        List<Edit> edits =
                Stream.concat(PatchedEngine.of(engine).edits().stream(), Hooks.allocator().stream()).toList();
        for (String name : patched) {
            Matcher loaded = Pattern.compile(name.replace('/', '.') + " source: .*?bytes: (\\d+)", Pattern.DOTALL)
                    .matcher(log);
            assertThat(loaded.find()).as(name).isTrue();
            assertThat(Edit.apply(ClassFiles.theirs(engine, name), edits)).as(name)
                    .hasSize(Integer.parseInt(loaded.group(1)));
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "poison=true | [255, 255]", "zero=true | [0, 0]", "repairs=false | [0, 0]", "repairs=false,zero=false | []",
    })
    void unclearedBlocksAreFilledAsTheOptionsSayWhetherNewOrCached(String options, String fills) throws Exception {
        agentOptions = options;
        assertThat(probe(false)).contains("cleared: [0, 0]", "uncleared: " + fills);
    }

    @Test
    void aPatchThatDoesNotFitIsNamedAndBlocksAreZeroed() throws Exception {
        PatchesTest.writeChanged(folder, Names.PACKAGE + "CSRPointer", "toColumnMajorDenseMatrix");
        assertThat(probe(false)).contains("allocator: ours", "uncleared: [0, 0]")
                .filteredOn(line -> line.startsWith("lazyfree:")).singleElement().asString()
                .contains("may be wrong").endsWith("this one: empty-to-dense");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aSystemDsThatDoesNotMatchGetsOneWarningAndKeepsItsOwn(boolean inChildLoader) throws Exception {
        ClassWriter writer = new ClassWriter(0);
        try (URLClassLoader engine = new URLClassLoader(new URL[] {ENGINE.toUri().toURL()}, null)) {
            new ClassReader(engine.getResourceAsStream(Names.LAZY_MANAGER + ".class")).accept(writer, 0);
        }
        writer.visitMethod(Opcodes.ACC_PUBLIC | Opcodes.ACC_NATIVE, "compact", "()V", null, null);
        Files.createDirectories(folder.resolve(Names.PACKAGE));
        Files.write(folder.resolve(Names.LAZY_MANAGER + ".class"), writer.toByteArray());

        assertThat(probe(inChildLoader)).contains("cache: stock", "allocator: stock")
                .filteredOn(line -> line.startsWith("lazyfree:")).singleElement().asString()
                .contains("keeps its own", "GPULazyCudaFreeMemoryManager has the unknown member compact");
    }

    @Test
    void withoutItsNativeLibrarySystemDsKeepsItsOwn() throws Exception {
        assertThat(probe(false, "-Dlazyfree.library=/missing.so")).contains("cache: stock", "allocator: stock")
                .filteredOn(line -> line.startsWith("lazyfree:")).singleElement().asString().contains("/missing.so");
    }

    @Test
    void aRunWithNoGpuIsUnaffected() throws Exception {
        Files.writeString(folder.resolve("sum.dml"), "print(\"RESULT \" + sum(matrix(2, rows=3, cols=7)))");
        String path = ENGINE + File.pathSeparator + ENGINE.resolveSibling("lib") + "/*";
        assertThat(java(0, AGENT, "-Dlazyfree.library=/missing.so", "-cp", path, "org.apache.sysds.api.DMLScript",
                "-f", "sum.dml", "-exec", "singlenode", "-stats"))
                .contains("RESULT 42").noneMatch(line -> line.startsWith("lazyfree"));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "limt=8g | unknown option \"limt\"; the options are mode, zero, poison, repairs, cacheLimit, limit,",
        "limit=lots | option limit: \"lots\" is not a size",
        "mode=fast | \"fast\" is not one of [cache, pool]",
        "zero | option zero needs a value",
    })
    void aBadOptionStopsTheJvmWithOneLine(String option, String message) throws Exception {
        assertThat(java(2, AGENT + "=" + option, "-version")).filteredOn(line -> !line.contains("incubator"))
                .singleElement().asString().contains(message);
    }

    @Test
    void aSecondTraceIsRecordedBesideTheFirst() {
        AgentOptions options = AgentOptions.parse("trace=" + folder.resolve("run.csv"));
        for (int run = 0; run < 3; run++) {
            options.poolFor(0).simulated(1L << 30).build().close();
        }
        assertThat(folder.toFile().list()).containsExactlyInAnyOrder("run.csv", "run-2.csv", "run-3.csv");
    }

    @Test
    @Timeout(60)
    void idlePagesGoBackAfterTheTimeoutOfTheOptions() {
        try (GpuPool pool = AgentOptions.parse("idleTimeout=1ms").poolFor(0).simulated(1L << 30).build()) {
            pool.free(pool.allocate(4 << 20));
            while (pool.stats().reservedBytes() > 0 && !Thread.interrupted()) {
                Thread.yield();
            }
            assertThat(pool.stats().reservedBytes()).isZero();
        }
    }

    /** Runs a main class in a loader of its own, as spark-submit does. */
    static final class Launcher {
        public static void main(String[] args) throws Exception {
            URL[] path = new URL[args.length - 1];
            for (int i = 1; i < args.length; i++) {
                path[i - 1] = Path.of(args[i]).toUri().toURL();
            }
            try (URLClassLoader loader = new URLClassLoader(path)) {
                Thread.currentThread().setContextClassLoader(loader);
                loader.loadClass(args[0]).getMethod("main", String[].class).invoke(null, (Object) args);
            }
        }
    }
}
