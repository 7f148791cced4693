package io.lazyfree.benchmarks;

import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Measurements in processes of their own, which print lines of a name and a number. */
final class Processes {
    private Processes() {}

    /** The command that runs a class on this JVM's class path, with some jars ahead of it. */
    static List<String> java(List<String> jars, Class<?> main, String argument) {
        List<String> path = new ArrayList<>(jars);
        path.add(System.getProperty("java.class.path"));
        return List.of(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-cp", String.join(File.pathSeparator, path), main.getName(), argument);
    }

    static Map<String, Double> measure(List<String> program, String... arguments)
            throws IOException, InterruptedException {
        List<String> command = new ArrayList<>(program);
        command.addAll(List.of(arguments));
        Process process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        Map<String, Double> figures = new HashMap<>();
        new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8).lines()
                .map(line -> line.split(" ")).forEach(words -> figures.put(words[0], Double.valueOf(words[1])));
        if (process.waitFor() != 0) {
            System.err.println(String.join(" ", command) + " failed with exit code " + process.exitValue());
        }
        return figures;
    }
}
