package io.lazyfree.suite;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/**
 * Runs scripts in {@link Worker} JVMs.
 *
 * @param agent the agent's jar
 * @param logs where each JVM gets a folder for its scripts and its output
 * @param worker the JVMs' main class
 */
record Runner(Path agent, Path logs, Class<?> worker) {
    private static final int SECONDS_TO_START = 60;
    private static final int SECONDS_FOR_A_SCRIPT = 10;
    private static final int SECONDS_FOR_A_LARGE_SCRIPT = 120;
    private static final int MOST_FAILED_STARTS = 5;

    /** Returns an outcome for each script. If a JVM ends early, a new one goes on. */
    List<Outcome> run(Setting setting, List<Script> scripts) throws IOException, InterruptedException {
        List<Outcome> outcomes = new ArrayList<>();
        int failedStarts = 0;
        while (outcomes.size() < scripts.size() && failedStarts < MOST_FAILED_STARTS) {
            List<Script> rest = scripts.subList(outcomes.size(), scripts.size());
            List<Outcome> more = split(runJvm(setting, rest), rest.size());
            failedStarts = more.get(0).error() == null ? 0 : failedStarts + 1;
            outcomes.addAll(more);
        }
        outcomes.addAll(Collections.nCopies(scripts.size() - outcomes.size(),
                Outcome.of(List.of(), "it was not run, because " + failedStarts + " JVMs in a row failed at once")));
        return outcomes;
    }

    private static List<Outcome> split(List<String> output, int scripts) {
        List<Outcome> outcomes = new ArrayList<>();
        List<String> lines = new ArrayList<>();
        for (String line : output) {
            if (line.equals(Worker.PASSED)) {
                outcomes.add(Outcome.of(lines, null));
                lines.clear();
            } else if (line.startsWith(Worker.FAILED)) {
                outcomes.add(Outcome.of(List.of(), line.substring(Worker.FAILED.length())));
                lines.clear();
            } else {
                lines.add(line);
            }
        }
        boolean gaveUp = !output.isEmpty() && output.get(output.size() - 1).startsWith(Worker.FAILED);
        if (outcomes.size() < scripts && !gaveUp) {
            outcomes.add(Outcome.of(List.of(), "the JVM crashed or took too long"));
        }
        return outcomes;
    }

    private List<String> runJvm(Setting setting, List<Script> scripts) throws IOException, InterruptedException {
        Path folder = Files.createTempDirectory(logs, setting.name() + "-").toAbsolutePath();
        Files.writeString(folder.resolve("config.xml"), setting.configuration().entrySet().stream()
                .map(entry -> "<%s>%s</%1$s>".formatted(entry.getKey(), entry.getValue()))
                .collect(Collectors.joining("", "<root>", "</root>")));
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "--add-modules", "jdk.incubator.vector", "-Duser.language=en",
                "-D" + Worker.COMPILES_ONCE + "=" + (setting == Setting.UNOPTIMISED),
                // JCuda unpacks its libraries under fixed names, and JVMs that share them crash each other.
                "-Djava.io.tmpdir=" + folder));
        command.addAll(scripts.get(0).isLarge() ? List.of("-Xmx48g")
                : List.of("-Xmx4g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"));
        if (setting.agent() != null) {
            command.add("-javaagent:" + agent.toAbsolutePath() + "=" + setting.agent());
        }
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), worker.getName(),
                "-exec", "singlenode", "-config", "config.xml"));
        command.addAll(setting.flags());
        command.add("--");
        for (Script script : scripts) {
            String file = script.name().replaceAll("\\W", "-") + ".dml";
            Files.writeString(folder.resolve(file), script.dmlFor(setting));
            command.add(file);
        }
        Path log = folder.resolve("output.txt");
        Process jvm = new ProcessBuilder(command).directory(folder.toFile()).redirectErrorStream(true)
                .redirectOutput(log.toFile()).start();
        try {
            long each = scripts.get(0).isLarge() ? SECONDS_FOR_A_LARGE_SCRIPT : SECONDS_FOR_A_SCRIPT;
            jvm.waitFor(SECONDS_TO_START + each * scripts.size(), TimeUnit.SECONDS);
        } finally {
            jvm.destroyForcibly().waitFor();
        }
        return Files.readAllLines(log);
    }
}
