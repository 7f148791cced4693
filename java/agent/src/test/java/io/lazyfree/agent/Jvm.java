package io.lazyfree.agent;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/** A JVM that runs one static method under the agent's jar, and has no other copy of lazyfree. */
final class Jvm {
    static final String AGENT = "-javaagent:" + System.getProperty("agent.jar");

    private final List<String> flags = new ArrayList<>();
    private final Map<String, String> variables = new HashMap<>(Map.of("STAND_IN_GPUS", "single"));
    private String options = "";

    Jvm options(String ofAgent) {
        options = ofAgent;
        return this;
    }

    /** They come before the agent's. */
    Jvm flags(String... ofJvm) {
        flags.addAll(List.of(ofJvm));
        return this;
    }

    Jvm variable(String name, String value) {
        variables.put(name, value);
        return this;
    }

    /** Returns the lines that the agent has written. */
    List<String> run(Class<?> type, String method) {
        return run(type, method, 0);
    }

    List<String> run(Class<?> type, String method, int status) {
        String path = Arrays.stream(System.getProperty("java.class.path").split(File.pathSeparator))
                .filter(entry -> entry.endsWith("/test") || entry.matches(".*/(assertj|byte-buddy|onnxruntime-1)[^/]*"))
                .collect(Collectors.joining(File.pathSeparator));
        List<String> command = new ArrayList<>(List.of(System.getProperty("java.home") + "/bin/java",
                "-Xcheck:jni", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "--enable-native-access=ALL-UNNAMED"));
        for (String property : List.of("stand.ins", "project.root")) {
            command.add("-D" + property + "=" + System.getProperty(property));
        }
        command.addAll(flags);
        command.addAll(List.of(AGENT + "=" + options, "-cp", path, Jvm.class.getName(), type.getName(), method));
        ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
        builder.environment().putAll(variables);
        try {
            Process process = builder.start();
            process.onExit().orTimeout(2, TimeUnit.MINUTES).exceptionally(late -> process.destroyForcibly());
            List<String> lines = process.inputReader().lines().toList();
            assertThat(process.waitFor()).as(String.join("\n", lines)).isEqualTo(status);
            assertThat(lines).noneMatch(line -> line.contains("WARNING in native") || line.contains("WARNING: JNI"));
            return lines.stream().filter(line -> line.startsWith("lazyfree: "))
                    .map(line -> line.substring(10)).toList();
        } catch (IOException | InterruptedException e) {
            throw new AssertionError(e);
        }
    }

    public static void main(String[] arguments) throws Throwable {
        try {
            Class.forName(arguments[0]).getDeclaredMethod(arguments[1]).invoke(null);
        } catch (InvocationTargetException e) {
            throw e.getCause();
        }
    }
}
