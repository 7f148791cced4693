package io.lazyfree.suite;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * One case of the suite. Its results are the variables whose names begin with {@code r_}, all of them matrices.
 * A file that reads {@code $sparsity} gives two cases. {@code $reference} is true on the CPU alone, for the few
 * results that it has no operator for, or a wrong one.
 *
 * @param name unique in the suite
 * @param onGpu the DML to test
 * @param onCpu the DML that gives the reference
 */
record Script(String name, String onGpu, String onCpu) {
    static final String RESULT = "@result ";
    private static final String GENERATED = "generated/";
    private static final String SPARSITY = "$sparsity";
    private static final String REFERENCE = "$reference";
    private static final Pattern RESULT_NAME = Pattern.compile("\\br_\\w+");
    /** The CPU's operator leaves a narrow sparse matrix as it was. */
    private static final String PLAIN_BIAS_MULTIPLY = """
            plain_bias_multiply = function(matrix[double] X, matrix[double] b) return (matrix[double] Y) {
              Y = X * bias_add(matrix(0, 1, ncol(X)), b)
            }
            """;

    static List<Script> under(Path folder) throws IOException {
        List<Script> scripts = new ArrayList<>();
        try (Stream<Path> files = Files.walk(folder)) {
            for (Path file : files.filter(each -> each.toString().endsWith(".dml")).sorted().toList()) {
                String name = folder.relativize(file).toString().replace(".dml", "");
                String dml = printing(Files.readString(file));
                Script script = new Script(name, dml.replace(REFERENCE, "FALSE"), dml.replace(REFERENCE, "TRUE"));
                scripts.addAll(script.onGpu.contains(SPARSITY)
                        ? List.of(script.with("dense", "1.0"), script.with("sparse", "0.15")) : List.of(script));
            }
        }
        return scripts;
    }

    /** Its name holds all that is needed to make it again. */
    static Script generated(long seed, int index) {
        String dml = printing(Generator.script(seed, index));
        return new Script(GENERATED + seed + "/" + index, dml, dml);
    }

    boolean isGenerated() {
        return name.startsWith(GENERATED);
    }

    /** Such a script has matrices of many gigabytes. */
    boolean isLarge() {
        return name.startsWith("large/");
    }

    String dmlFor(Setting setting) {
        if (setting == Setting.UNOPTIMISED) {
            return PLAIN_BIAS_MULTIPLY + onCpu.replace("bias_multiply(", "plain_bias_multiply(");
        }
        return setting.isOnCpu() ? onCpu : onGpu;
    }

    /** The DML without the statements that print its results. */
    String source() {
        return onGpu.substring(0, onGpu.indexOf("print(\"" + RESULT));
    }

    /** A comment in the script names each setting under which it meets a limit that the manual states. */
    boolean isKnownToStop(Setting setting) {
        return onGpu.contains("# Stops under \"" + setting.name() + "\"");
    }

    private Script with(String kind, String sparsity) {
        return new Script(name + ":" + kind, onGpu.replace(SPARSITY, sparsity), onCpu.replace(SPARSITY, sparsity));
    }

    private static String printing(String dml) {
        return dml + RESULT_NAME.matcher(dml).results().map(MatchResult::group).distinct().map(result -> """
                print("%s%s " + nrow(%2$s) + "x" + ncol(%2$s) + " "
                    + toString(%2$s, rows=nrow(%2$s), cols=ncol(%2$s), decimal=30, sep=" ", linesep=" "))
                """.formatted(RESULT, result)).collect(Collectors.joining());
    }
}
