package io.lazyfree.tools;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/** Traces for tests, and a way to run the command line in this JVM. */
public final class Fixtures {
    public static final long MIB = 1 << 20;
    public static final Path ROOT = Path.of(System.getProperty("project.root"));
    public static final Path MLP_RAGGED = ROOT.resolve("benchmarks/traces/systemds_mlp_ragged.csv.gz");
    /** Each file was written by the recorder of the release or format that names it. Never edit one. */
    public static final Path RECORDED = ROOT.resolve("java/tools/src/test/resources/recorded");

    public record Run(int code, String out, String err) {
        public JsonObject json() {
            return JsonParser.parseString(out).getAsJsonObject();
        }

        public long number(String object, String member) {
            return json().getAsJsonObject(object).get(member).getAsLong();
        }
    }

    private Fixtures() {}

    public static Run run(Object... arguments) {
        StringWriter out = new StringWriter();
        StringWriter err = new StringWriter();
        int code = Main.run(new PrintWriter(out), new PrintWriter(err),
                Arrays.stream(arguments).map(Object::toString).toArray(String[]::new));
        return new Run(code, out.toString(), err.toString());
    }

    /** Writes rows of {@code thread,action,pointer,size,stream}; the first is line 2. */
    public static Path trace(Path file, String... rows) throws IOException {
        return Files.writeString(file, "Thread,Action,Pointer,Size,Stream\n" + String.join("\n", rows) + "\n");
    }
}
