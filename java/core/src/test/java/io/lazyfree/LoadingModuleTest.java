package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.spi.ToolProvider;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The jar as a named module. The build runs what is tagged {@code jdk24} only on JDK 24 and later. */
class LoadingModuleTest {
    private static String modulePath;

    @TempDir
    private Path root;

    @BeforeAll
    static void compileAnApplication(@TempDir Path directory) throws IOException {
        Path module = Files.writeString(directory.resolve("module-info.java"), "module app { requires io.lazyfree; }");
        Path main = Files.writeString(directory.resolve("Main.java"), """
                package app;

                public class Main {
                    public static void main(String[] arguments) {
                        try (var pool = io.lazyfree.GpuPool.builder().simulated(1 << 30).build();
                                var buffer = pool.buffer(4096)) {
                            System.out.println("allocated " + pool.sizeOf(buffer.address()));
                        } catch (UnsupportedOperationException e) {
                            System.out.println("refused: " + e.getMessage());
                        }
                    }
                }
                """);
        Path classes = directory.resolve("classes");
        int status = ToolProvider.findFirst("javac").orElseThrow().run(System.out, System.err, "-Xlint:all", "-Werror",
                "-p", LoadingJvm.JAR.toString(), "-d", classes.toString(), module.toString(), main.toString());
        assertThat(status).as("javac's exit status").isZero();
        modulePath = LoadingJvm.JAR + File.pathSeparator + classes;
    }

    @Test
    void nativeAccessGrantedByModuleNameGivesNoWarning() throws Exception {
        assertThat(run("--enable-native-access=io.lazyfree")).isEqualTo("allocated 4096");
    }

    @Test
    void needsNoModuleButJavaBase() throws Exception {
        assertThat(run("--enable-native-access=io.lazyfree", "--limit-modules=app")).isEqualTo("allocated 4096");
    }

    @Test
    @Tag("jdk24")
    void withoutTheGrantTheJvmWarnsAndNamesTheModule() throws Exception {
        assertThat(run("--illegal-native-access=warn"))
                .contains("WARNING", "--enable-native-access=io.lazyfree").endsWith("allocated 4096");
    }

    @Test
    @Tag("jdk24")
    void deniedNativeAccessNamesTheFlagToSet() throws Exception {
        assertThat(run("--illegal-native-access=deny"))
                .startsWith("refused: ").endsWith("--enable-native-access=io.lazyfree");
    }

    private String run(String... options) throws IOException, InterruptedException {
        LoadingJvm jvm = new LoadingJvm(root).options(options);
        String output = LoadingJvm.finish(jvm.start("-p", modulePath, "-m", "app/app.Main"));
        jvm.assertNothingIsLeft();
        return output;
    }
}
