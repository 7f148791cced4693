package io.lazyfree.systemds;

import static io.lazyfree.systemds.Site.THIS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import java.io.InputStream;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.objectweb.asm.Type;

/** Each kind of edit, made to a small class that is then run. */
public class SiteTest {
    private static final String HELPERS = Type.getInternalName(SiteTest.class);
    private static final Site RUN = new Site(Type.getInternalName(Engine.class), "run");

    /** Notes what it is asked to do. */
    public static class Engine {
        public String run(long size, List<String> notes) {
            allocate(notes, false);
            allocate(notes, false);
            getDenseMatrixOutputForGPUInstruction(notes);
            return size > 0 ? "some" : "none";
        }

        static void allocate(List<String> notes, boolean cleared) {
            notes.add("block " + cleared);
        }

        static void getDenseMatrixOutputForGPUInstruction(List<String> notes) {
            getDenseMatrixOutputForGPUInstruction(notes, true);
        }

        static void getDenseMatrixOutputForGPUInstruction(List<String> notes, boolean cleared) {
            notes.add("output " + cleared);
        }
    }

    public static void first(long size, List<String> notes) {
        notes.add("first " + size);
    }

    public static String last(String result, long size) {
        return result + " of " + size;
    }

    public static String whole(List<String> notes) {
        return "replaced";
    }

    public static void instead(List<String> notes, boolean cleared, long size) {
        notes.add("instead " + size);
    }

    private static List<String> run(long size, Edit... edits) throws Exception {
        byte[] edited;
        try (InputStream in = SiteTest.class.getResourceAsStream("/" + RUN.owner() + ".class")) {
            edited = Edit.apply(in.readAllBytes(), List.of(edits));
        }
        Class<?> engine = new ClassLoader(SiteTest.class.getClassLoader()) {
            Class<?> define() {
                return defineClass(null, edited, 0, edited.length);
            }
        }.define();
        List<String> notes = new ArrayList<>();
        Object instance = engine.getConstructor().newInstance();
        notes.add((String) engine.getMethod("run", long.class, List.class).invoke(instance, size, notes));
        return notes;
    }

    @Test
    void onlyTheChosenBlocksChangeTheirClearing() throws Exception {
        assertThat(run(1, RUN.cleared("allocate", 1), RUN.uncleared()))
                .containsExactly("block false", "block true", "output false", "some");
    }

    @Test
    void helpersGetTheParametersThatTheyAskFor() throws Exception {
        assertThat(run(0, RUN.before(HELPERS + ".first", 0, 1), RUN.redirect("allocate", HELPERS + ".instead", 0),
                RUN.after(HELPERS + ".last", 0)))
                .containsExactly("first 0", "instead 0", "instead 0", "output true", "none of 0");
        assertThat(run(1, RUN.replace(HELPERS + ".whole", 1))).containsExactly("replaced");
    }

    @Test
    void anEditThatDoesNotFitSaysWhy() {
        assertThatIllegalStateException().isThrownBy(() -> run(1, RUN.cleared("reserve")))
                .withMessage("run does not call reserve");
        assertThatIllegalStateException()
                .isThrownBy(() -> run(1, new Site(RUN.owner(), "walk").before(HELPERS + ".first", THIS)))
                .withMessageContaining("no method");
    }
}
