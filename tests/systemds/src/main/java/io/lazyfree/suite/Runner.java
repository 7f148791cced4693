package io.lazyfree.suite;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/**
 * Runs scripts in {@link Worker} JVMs.
 *
 * @param agent the agent's jar
 * @param logs where each JVM gets a folder for its scripts and its output
 */
record Runner(Path agent, Path logs) {
    private static final int SECONDS_TO_START = 60;
    private static final int SECONDS_FOR_A_SCRIPT = 10;

    /** Returns an outcome for each script. After a failure, which may have ruined CUDA's context, a new JVM goes on. */
    List<Outcome> run(Setting setting, List<Script> scripts) throws IOException, InterruptedException {
        List<Outcome> outcomes = new ArrayList<>();
        while (outcomes.size() < scripts.size()) {
            List<Script> rest = scripts.subList(outcomes.size(), scripts.size());
            outcomes.addAll(split(runJvm(setting, rest), rest.size()));
        }
        return outcomes;
    }

    private static List<Outcome> split(List<String> output, int scripts) {
        List<Outcome> outcomes = new ArrayList<>();
        List<String> lines = new ArrayList<>();
        String error = "the JVM crashed or took too long";
        for (String line : output) {
            if (line.equals(Worker.PASSED)) {
                outcomes.add(Outcome.of(lines, null));
                lines.clear();
            } else if (line.startsWith(Worker.FAILED)) {
                error = line.substring(Worker.FAILED.length());
            } else {
                lines.add(line);
            }
        }
        if (outcomes.size() < scripts) {
            outcomes.add(Outcome.of(List.of(), error));
        }
        return outcomes;
    }

    private List<String> runJvm(Setting setting, List<Script> scripts) throws IOException, InterruptedException {
        Path folder = Files.createTempDirectory(logs, setting.name() + "-").toAbsolutePath();
        Files.writeString(folder.resolve("config.xml"), setting.configuration().entrySet().stream()
                .map(entry -> "<%s>%s</%1$s>".formatted(entry.getKey(), entry.getValue()))
                .collect(Collectors.joining("", "<root>", "</root>")));
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(), "-Xmx4g", "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1", "--add-modules", "jdk.incubator.vector", "-Duser.language=en",
                // JCuda unpacks its libraries under fixed names, and JVMs that share them crash each other.
                "-Djava.io.tmpdir=" + folder));
        if (setting.agent() != null) {
            command.add("-javaagent:" + agent.toAbsolutePath() + "=" + setting.agent());
        }
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), Worker.class.getName(),
                "-exec", "singlenode", "-config", "config.xml"));
        command.addAll(setting.flags());
        command.add("--");
        for (Script script : scripts) {
            String file = script.name().replaceAll("\\W", "-") + ".dml";
            Files.writeString(folder.resolve(file), setting == Setting.CPU ? script.onCpu() : script.onGpu());
            command.add(file);
        }
        Path log = folder.resolve("output.txt");
        Process jvm = new ProcessBuilder(command).directory(folder.toFile()).redirectErrorStream(true)
                .redirectOutput(log.toFile()).start();
        try {
            jvm.waitFor(SECONDS_TO_START + (long) SECONDS_FOR_A_SCRIPT * scripts.size(), TimeUnit.SECONDS);
        } finally {
            jvm.destroyForcibly().waitFor();
        }
        return Files.readAllLines(log);
    }
}
