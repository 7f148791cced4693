package io.lazyfree.systemds;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.InsnNode;
import org.objectweb.asm.tree.MethodInsnNode;

/** The patches against the real SystemDS's class files. */
class PatchesTest {
    private static final ClassLoader ENGINE = PatchesTest.class.getClassLoader();
    private static final Path ROOT = Path.of(System.getProperty("project.root"));
    private static final String CUDA = Names.ENGINE + "runtime/matrix/data/LibMatrixCUDA";

    @TempDir
    Path folder;

    static Set<String> patchedClasses() {
        return Patches.all().stream().flatMap(patch -> patch.edits().stream()).map(Edit::owner)
                .collect(Collectors.toCollection(TreeSet::new));
    }

    /** Writes a copy of one of the engine's classes, with one method changed. */
    static void writeChanged(Path folder, String name, String method) throws IOException {
        Edit change = new Site(name, method).custom(code -> code.instructions.insert(new InsnNode(Opcodes.NOP)));
        Path file = folder.resolve(name + ".class");
        Files.createDirectories(file.getParent());
        Files.write(file, Edit.apply(ClassFiles.theirs(ENGINE, name), List.of(change)));
    }

    @Test
    void theKnownCodeIsThatOfTheRelease() throws IOException {
        Set<String> lines = new TreeSet<>();
        KnownCode code = new KnownCode(ENGINE);
        for (Patch patch : Patches.all()) {
            lines.addAll(code.checksums(patch));
        }
        Path found = Files.write(Path.of("build", KnownCode.LIST), lines);
        assertThat(Path.of("src/main/resources/io/lazyfree/systemds", KnownCode.LIST))
                .as("after changing which methods are patched, copy %s here", found.toAbsolutePath())
                .hasSameTextualContentAs(found);
        assertThat(PatchedEngine.of(ENGINE).isComplete()).isTrue();
    }

    @Test
    void aChangedMethodLosesItsOwnPatchesAndNoOthers() throws IOException {
        writeChanged(folder, CUDA, "solve");
        URL[] path = {folder.toUri().toURL(), Path.of(System.getProperty("systemds.jar")).toUri().toURL()};
        try (URLClassLoader changed = new URLClassLoader(path, null)) {
            PatchedEngine engine = PatchedEngine.of(changed);
            assertThat(engine.unrecognised()).containsExactly("solve-workspace", "uncleared-outputs");
            assertThat(engine.isComplete()).isFalse();
            assertThat(engine.edits()).extracting(Edit::method)
                    .contains("sliceDenseDense").doesNotContain("solve", "cbind");
        }
    }

    @Test
    void anotherProgramGetsNoPatch() throws IOException {
        try (URLClassLoader nothing = new URLClassLoader(new URL[0], null)) {
            assertThat(PatchedEngine.of(nothing).edits()).isEmpty();
        }
    }

    /** The JVM would look for these only when a GPU first runs them. */
    @ParameterizedTest
    @MethodSource("patchedClasses")
    void everyAddedCallHasAMethodThatItCanReach(String name) throws Exception {
        byte[] stock = ClassFiles.theirs(ENGINE, name);
        byte[] patched = Edit.apply(stock, PatchedEngine.of(ENGINE).edits());
        assertThat(patched).isNotEqualTo(stock);
        assertThat(Installation.mayBePatched(name)).isTrue();
        Set<String> old = calls(stock).stream().map(call -> call.owner + call.name + call.desc)
                .collect(Collectors.toSet());
        for (MethodInsnNode call : calls(patched)) {
            if (!old.contains(call.owner + call.name + call.desc)) {
                assertThat(methodsOf(Class.forName(call.owner.replace('/', '.'), false, ENGINE), name))
                        .contains(call.name + call.desc);
            }
        }
    }

    /**
     * An int product that becomes a long is how a size in bytes overflows. Those that are left are in code that is out
     * of reach, or count cells that the fallback has limited.
     */
    @Test
    void noSizeInBytesIsCountedInThirtyTwoBits() throws IOException {
        Set<String> left = new TreeSet<>();
        for (String name : List.of(CUDA, Names.ENGINE + "runtime/instructions/gpu/DnnGPUInstruction")) {
            ClassNode type = new ClassNode();
            new ClassReader(Edit.apply(ClassFiles.theirs(ENGINE, name), PatchedEngine.of(ENGINE).edits()))
                    .accept(type, 0);
            type.methods.forEach(method -> method.instructions.forEach(instruction -> {
                if (instruction.getOpcode() == Opcodes.IMUL && instruction.getNext().getOpcode() == Opcodes.I2L) {
                    left.add(method.name);
                }
            }));
        }
        assertThat(left).containsExactly(
                "processChannelSumsInstruction", "processInstruction", "processNesterovUpdateInstruction", "solve");
    }

    @Test
    void everyHelperIsListedSoThatOtherLoadersGetIt() throws IOException {
        try (Stream<Path> files = Files.list(Path.of("build/classes/java/main", Names.PACKAGE))) {
            assertThat(files.map(file -> Names.PACKAGE + file.getFileName().toString().replace(".class", "")))
                    .filteredOn(name -> !name.equals(Names.LAZY_MANAGER))
                    .containsExactlyInAnyOrderElementsOf(
                            Names.HELPERS.stream().filter(name -> !name.equals(Names.POINTERS)).toList());
        }
    }

    @Test
    void theManualHasARowForEachPatch() throws IOException {
        assertThat(Files.readAllLines(ROOT.resolve("java/systemds/README.md")).stream()
                .dropWhile(line -> !line.startsWith("| Patch ")).takeWhile(line -> line.startsWith("|"))
                .filter(line -> line.startsWith("| `")).map(line -> line.split("`")[1]))
                .containsExactlyElementsOf(Patches.all().stream().map(Patch::name).toList());
    }

    private static List<MethodInsnNode> calls(byte[] classFile) {
        ClassNode type = new ClassNode();
        new ClassReader(classFile).accept(type, 0);
        List<MethodInsnNode> calls = new ArrayList<>();
        type.methods.forEach(method -> {
            for (AbstractInsnNode instruction : method.instructions) {
                if (instruction instanceof MethodInsnNode call) {
                    calls.add(call);
                }
            }
        });
        return calls;
    }

    private static List<String> methodsOf(Class<?> type, String caller) {
        boolean samePackage = caller.replaceFirst("/\\w+$", "").equals(type.getPackageName().replace('.', '/'));
        int visible = Opcodes.ACC_PUBLIC | Opcodes.ACC_PROTECTED;
        return Stream.<Class<?>>iterate(type, each -> each != null, Class::getSuperclass)
                .flatMap(each -> Stream.of(each.getDeclaredMethods()))
                .filter(method -> (method.getModifiers() & visible) != 0
                        || samePackage && (method.getModifiers() & Opcodes.ACC_PRIVATE) == 0)
                .map(method -> method.getName() + Type.getMethodDescriptor(method)).toList();
    }
}
