package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Has {@code readelf} say what the jar's libraries ask of the dynamic linker. */
@EnabledOnOs(OS.LINUX)
@EnabledIfSystemProperty(named = "core.portable", matches = "true", disabledReason = "it needs -Pportable=true")
class LoadingGlibcTest {
    private static final int[] NEWEST_GLIBC = {2, 17};

    @TempDir
    Path folder;

    static List<String> libraries() throws IOException {
        try (ZipFile jar = new ZipFile(LoadingJvm.JAR.toFile())) {
            return jar.stream().map(ZipEntry::getName).filter(name -> name.endsWith(".so")).toList();
        }
    }

    @ParameterizedTest
    @MethodSource("libraries")
    void aShippedLibraryNeedsGlibc217AtMost(String library) throws IOException, InterruptedException {
        assertThat(find("Name: (\\S+) +Flags", readElf(library, "--version-info")))
                .isNotEmpty().allMatch(LoadingGlibcTest::isOldEnough);
        // A function that the old glibc lacks still links, but with no version. A weak one may be absent.
        assertThat(find("GLOBAL .* UND (\\S+)", readElf(library, "--dyn-syms")))
                .isNotEmpty().allMatch(symbol -> symbol.contains("@"));
    }

    /** Grace hosts have pages of 64 KiB, on which a library that is aligned to less does not load. */
    @ParameterizedTest
    @MethodSource("libraries")
    void aShippedLibraryIsAlignedToItsPlatformsLargestPages(String library) throws IOException, InterruptedException {
        long page = library.contains("aarch64") ? 64 << 10 : 4 << 10;
        assertThat(find("(?m)^ *LOAD .* (\\S+)$", readElf(library, "--segments")).map(Long::decode))
                .isNotEmpty().allMatch(alignment -> alignment >= page);
    }

    private String readElf(String library, String option) throws IOException, InterruptedException {
        Path file = folder.resolve("library.so");
        try (ZipFile jar = new ZipFile(LoadingJvm.JAR.toFile())) {
            Files.write(file, jar.getInputStream(jar.getEntry(library)).readAllBytes());
        }
        ProcessBuilder readElf = new ProcessBuilder("readelf", "--wide", option, file.toString());
        readElf.environment().put("LC_ALL", "C");
        return LoadingJvm.finish(readElf.redirectErrorStream(true).start());
    }

    private static Stream<String> find(String pattern, String text) {
        return Pattern.compile(pattern).matcher(text).results().map(match -> match.group(1));
    }

    private static boolean isOldEnough(String version) {
        if (!version.matches("GLIBC_[\\d.]+")) {
            return false;
        }
        int[] numbers = Arrays.stream(version.replace("GLIBC_", "").split("\\.")).mapToInt(Integer::parseInt).toArray();
        return Arrays.compare(numbers, NEWEST_GLIBC) <= 0;
    }
}
