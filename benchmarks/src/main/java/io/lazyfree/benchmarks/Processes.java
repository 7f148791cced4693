package io.lazyfree.benchmarks;

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * Measurements in processes of their own. Each says when it has its CUDA context, waits for its turn, and then prints
 * lines of a name and a number.
 */
final class Processes {
    private static final String READY = "ready";
    private static final long TURN_SECONDS = 60;

    private Processes() {}

    /** The command that runs a class on this JVM's class path, with some jars ahead of it. */
    static List<String> java(List<String> jars, Class<?> main, String argument) {
        List<String> path = new ArrayList<>(jars);
        path.add(System.getProperty("java.class.path"));
        // On a fresh heap, whoever makes garbage would also pay for the first touch of each page.
        return List.of(Path.of(System.getProperty("java.home"), "bin", "java").toString(), "-Xms128m", "-Xmx128m",
                "-XX:+AlwaysPreTouch", "-cp", String.join(File.pathSeparator, path), main.getName(), argument);
    }

    /** Called by the measuring process. */
    static void awaitTurn() throws IOException {
        System.out.println(READY);
        if (System.in.read() < 0) {
            throw new IOException("the comparison has ended");
        }
    }

    /**
     * Starts the commands together, since starting is what takes longest. Once all are idle, each measures and exits
     * before the next begins. One that fails is reported, and gives the figures that it had printed.
     */
    static List<Map<String, Double>> measure(List<List<String>> commands) throws IOException, InterruptedException {
        List<Process> processes = new ArrayList<>();
        try {
            for (List<String> command : commands) {
                processes.add(new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start());
            }
            List<Boolean> ready = processes.stream()
                    .map(process -> process.inputReader().lines().anyMatch(READY::equals)).toList();
            List<Map<String, Double>> figures = new ArrayList<>();
            for (int i = 0; i < processes.size(); i++) {
                figures.add(ready.get(i) ? takeTurn(processes.get(i)) : Map.of());
                if (processes.get(i).waitFor() != 0) {
                    System.err.println(String.join(" ", commands.get(i)) + " failed with exit code "
                            + processes.get(i).exitValue());
                }
            }
            return figures;
        } finally {
            processes.forEach(Process::destroyForcibly);
        }
    }

    private static Map<String, Double> takeTurn(Process process) throws IOException {
        CompletableFuture.delayedExecutor(TURN_SECONDS, TimeUnit.SECONDS).execute(process.toHandle()::destroyForcibly);
        try (OutputStream in = process.getOutputStream()) {
            in.write('\n');
        }
        Map<String, Double> figures = new HashMap<>();
        try (BufferedReader out = process.inputReader()) {
            for (String line = out.readLine(); line != null; line = out.readLine()) {
                if (line.matches("\\w+ -?[\\d.]+(E-?\\d+)?")) {
                    figures.put(line.split(" ")[0], Double.valueOf(line.split(" ")[1]));
                } else {
                    System.err.println(line);
                }
            }
        }
        return figures;
    }
}
