package io.lazyfree;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

/** Reads what the jar's libraries ask of the dynamic linker. */
@EnabledIfSystemProperty(named = "core.portable", matches = "true", disabledReason = "it needs -Pportable=true")
class LoadingGlibcTest {
    private static final int[] NEWEST_GLIBC = {2, 17};

    @Test
    void theShippedLibraryNeedsGlibc217AtMost() throws IOException {
        try (ZipFile jar = new ZipFile(LoadingJvm.JAR.toFile())) {
            List<? extends ZipEntry> libraries = jar.stream().filter(entry -> entry.getName().endsWith(".so")).toList();
            assertThat(libraries).isNotEmpty();
            for (ZipEntry library : libraries) {
                Elf elf = new Elf(ByteBuffer.wrap(jar.getInputStream(library).readAllBytes())
                        .order(ByteOrder.LITTLE_ENDIAN));
                assertThat(elf.neededVersions()).as("the versions that %s needs", library)
                        .isNotEmpty().allMatch(LoadingGlibcTest::isOldEnough);
                // A function that the old glibc lacks still links, but with no version.
                assertThat(elf.unversionedImports()).as("the unversioned imports of %s", library).isEmpty();
            }
        }
    }

    private static boolean isOldEnough(String version) {
        if (!version.matches("GLIBC_[\\d.]+")) {
            return false;
        }
        int[] numbers = Arrays.stream(version.replace("GLIBC_", "").split("\\.")).mapToInt(Integer::parseInt).toArray();
        return Arrays.compare(numbers, NEWEST_GLIBC) <= 0;
    }

    /** A 64-bit little-endian ELF file. A section is known by the offset of its header. */
    private record Elf(ByteBuffer bytes) {
        private static final int SHT_DYNSYM = 11;
        private static final int SHT_GNU_VERNEED = 0x6ffffffe;
        private static final int SHT_GNU_VERSYM = 0x6fffffff;
        private static final int STB_GLOBAL = 1;
        private static final int VER_NDX_GLOBAL = 1;

        private static final int E_SHOFF = 40;
        private static final int E_SHNUM = 60;
        private static final int SECTION_BYTES = 64;
        private static final int SH_TYPE = 4;
        private static final int SH_OFFSET = 24;
        private static final int SH_SIZE = 32;
        private static final int SH_LINK = 40;
        private static final int SH_INFO = 44;
        private static final int SYMBOL_BYTES = 24;
        private static final int ST_INFO = 4;
        private static final int ST_SHNDX = 6;
        private static final int VN_CNT = 2;
        private static final int VN_AUX = 8;
        private static final int VN_NEXT = 12;
        private static final int VNA_NAME = 8;
        private static final int VNA_NEXT = 12;

        List<String> neededVersions() {
            int section = sectionOfType(SHT_GNU_VERNEED);
            List<String> versions = new ArrayList<>();
            int library = bytes.getInt(section + SH_OFFSET);
            for (int i = 0; i < bytes.getInt(section + SH_INFO); i++) {
                int version = library + bytes.getInt(library + VN_AUX);
                for (int j = 0; j < bytes.getShort(library + VN_CNT); j++) {
                    versions.add(text(section, bytes.getInt(version + VNA_NAME)));
                    version += bytes.getInt(version + VNA_NEXT);
                }
                library += bytes.getInt(library + VN_NEXT);
            }
            return versions;
        }

        /** Leaves out weak symbols, which may be absent. */
        List<String> unversionedImports() {
            int section = sectionOfType(SHT_DYNSYM);
            int versions = bytes.getInt(sectionOfType(SHT_GNU_VERSYM) + SH_OFFSET);
            List<String> names = new ArrayList<>();
            for (int i = 0; i < bytes.getInt(section + SH_SIZE) / SYMBOL_BYTES; i++) {
                int symbol = bytes.getInt(section + SH_OFFSET) + i * SYMBOL_BYTES;
                if (bytes.getShort(symbol + ST_SHNDX) == 0 && bytes.get(symbol + ST_INFO) >> 4 == STB_GLOBAL
                        && Short.toUnsignedInt(bytes.getShort(versions + i * Short.BYTES)) <= VER_NDX_GLOBAL) {
                    names.add(text(section, bytes.getInt(symbol)));
                }
            }
            return names;
        }

        private int section(int index) {
            return bytes.getInt(E_SHOFF) + index * SECTION_BYTES;
        }

        private int sectionOfType(int type) {
            return IntStream.range(0, bytes.getShort(E_SHNUM)).map(this::section)
                    .filter(section -> bytes.getInt(section + SH_TYPE) == type).findAny().orElseThrow();
        }

        /** Reads from the string table that a section links to. */
        private String text(int section, int offset) {
            int table = bytes.getInt(section(bytes.getInt(section + SH_LINK)) + SH_OFFSET);
            StringBuilder text = new StringBuilder();
            for (int at = table + offset; bytes.get(at) != 0; at++) {
                text.append((char) bytes.get(at));
            }
            return text.toString();
        }
    }
}
