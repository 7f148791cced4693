package io.lazyfree.systemds;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.zip.CRC32;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.MethodNode;

/** Tells whether an engine's code is what a patch was written for, by the checksums in known-code.txt. */
final class KnownCode {
    static final String LIST = "known-code.txt";
    private static final String KERNELS = "cuda/kernels/SystemDS.ptx";

    private final ClassLoader engine;
    private final Set<String> known;
    private final Map<String, ClassNode> classes = new HashMap<>();

    KnownCode(ClassLoader engine) {
        this.engine = engine;
        try (InputStream in = KnownCode.class.getResourceAsStream(LIST)) {
            this.known = new String(in.readAllBytes(), StandardCharsets.UTF_8).lines().collect(Collectors.toSet());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    boolean recognises(Patch patch) {
        try {
            return known.containsAll(checksums(patch));
        } catch (IOException | IllegalArgumentException unreadable) {
            return false;
        }
    }

    /** A line for each piece of code that the patch touches or relies on, as this engine has it. */
    Set<String> checksums(Patch patch) throws IOException {
        Set<String> lines = new TreeSet<>();
        if (patch.needsKernels()) {
            lines.add(line(KERNELS, ClassFiles.theirResource(engine, KERNELS)));
        }
        for (Edit edit : patch.edits()) {
            lines.add(line(edit.target().replaceFirst("\\(.*", ""), codeOf(edit)));
        }
        return lines;
    }

    /** The method in a class of its own, so that neither line numbers nor the rest of its class count. */
    private byte[] codeOf(Edit edit) throws IOException {
        ClassNode owner = classes.get(edit.owner());
        if (owner == null) {
            owner = new ClassNode();
            new ClassReader(ClassFiles.theirs(engine, edit.owner()))
                    .accept(owner, ClassReader.SKIP_DEBUG | ClassReader.SKIP_FRAMES);
            classes.put(edit.owner(), owner);
        }
        ClassWriter alone = new ClassWriter(0);
        alone.visit(Opcodes.V17, 0, edit.owner(), null, null, null);
        for (MethodNode method : owner.methods) {
            if (edit.matches(method.name, method.desc)) {
                method.instructions.resetLabels();
                method.accept(alone);
            }
        }
        return alone.toByteArray();
    }

    private static String line(String name, byte[] code) {
        CRC32 checksum = new CRC32();
        checksum.update(code);
        return name + " " + Long.toHexString(checksum.getValue());
    }
}
