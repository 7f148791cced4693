package io.lazyfree.suite;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.regex.Pattern;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Runs the scripts side by side, and reports each setting's score. */
@Command(name = "suite", mixinStandardHelpOptions = true, showDefaultValues = true)
public final class Suite implements Callable<Integer> {
    @Option(names = "--agent", required = true, description = "lazyfree-systemds.jar")
    private Path agent = Path.of("");

    @Option(names = "--scripts", description = "the folder of scripts")
    private Path folder = Path.of("suite");

    @Option(names = "--only", description = "a regular expression, to be found in a script's name")
    private Pattern only = Pattern.compile("");

    @Option(names = "--settings", split = ",", description = "how to run them")
    private List<String> settings = new ArrayList<>(Setting.ON_GPU.stream().map(Setting::name).toList());

    @Option(names = "--jobs", description = "JVMs at a time, each with about 1 GiB of the GPU")
    private int jobs = Math.min(Runtime.getRuntime().availableProcessors(), 16);

    @Option(names = "--logs", description = "where each JVM's output is kept")
    private Path logs = Path.of("build", "suite");

    private record Batch(List<Script> scripts, Future<List<Outcome>> outcomes) {}

    private Suite() {}

    /**
     * Exits with 1 if a script that runs with the repairs disagrees with the CPU, or stops where it is not known to.
     *
     * @param arguments see {@code --help}
     */
    public static void main(String[] arguments) {
        System.exit(new CommandLine(new Suite()).execute(arguments));
    }

    @Override
    public Integer call() throws IOException, InterruptedException, ExecutionException {
        List<Script> scripts = Script.under(folder).stream().filter(each -> only.matcher(each.name()).find()).toList();
        if (scripts.isEmpty()) {
            throw new IllegalArgumentException("no script under " + folder + " matches \"" + only + "\"");
        }
        List<Setting> chosen = settings.stream().map(Suite::setting).toList();
        Runner runner = new Runner(agent, Files.createDirectories(logs));
        ExecutorService threads = Executors.newFixedThreadPool(jobs);
        try {
            List<Batch> onCpu = start(Setting.CPU, scripts, runner, threads);
            Map<Setting, List<Batch>> onGpu = new LinkedHashMap<>();
            chosen.forEach(setting -> onGpu.put(setting, start(setting, scripts, runner, threads)));
            Map<Script, Outcome> references = collect(onCpu);
            boolean passed = report(Setting.CPU, references, references);
            for (Setting setting : chosen) {
                passed &= report(setting, collect(onGpu.get(setting)), references) || !setting.isRepaired();
            }
            return passed ? 0 : 1;
        } finally {
            threads.shutdownNow();
        }
    }

    private static Setting setting(String name) {
        return Setting.ON_GPU.stream().filter(setting -> setting.name().equals(name)).findAny().orElseThrow(() ->
                new IllegalArgumentException("no setting is called \"" + name + "\"; --help lists them"));
    }

    /** Without the repairs, one script can harm the next, so each then gets a JVM of its own. */
    private List<Batch> start(Setting setting, List<Script> scripts, Runner runner, ExecutorService threads) {
        boolean shares = setting == Setting.CPU || setting.isRepaired();
        int count = shares ? Math.min(Math.max(jobs / 4, 1), scripts.size()) : scripts.size();
        List<Batch> batches = new ArrayList<>();
        for (int batch = 0; batch < count; batch++) {
            List<Script> share = new ArrayList<>();
            for (int i = batch; i < scripts.size(); i += count) {
                share.add(scripts.get(i));
            }
            batches.add(new Batch(share, threads.submit(() -> runner.run(setting, share))));
        }
        return batches;
    }

    private static Map<Script, Outcome> collect(List<Batch> batches) throws InterruptedException, ExecutionException {
        Map<Script, Outcome> outcomes = new TreeMap<>(Comparator.comparing(Script::name));
        for (Batch batch : batches) {
            for (int i = 0; i < batch.scripts.size(); i++) {
                outcomes.put(batch.scripts.get(i), batch.outcomes.get().get(i));
            }
        }
        return outcomes;
    }

    private static boolean report(Setting setting, Map<Script, Outcome> outcomes, Map<Script, Outcome> references) {
        List<String> stopped = new ArrayList<>();
        List<String> wrong = new ArrayList<>();
        outcomes.forEach((script, outcome) -> {
            if (outcome.error() != null) {
                stopped.add("  stopped " + script.name() + ": " + outcome.error());
                return;
            }
            List<String> differences = outcome.differences(references.get(script), setting.tolerance());
            if (!differences.isEmpty()) {
                wrong.add("  wrong " + script.name() + ": " + String.join("; ", differences));
            }
        });
        int right = outcomes.size() - wrong.size() - stopped.size();
        System.out.printf("%s: %d right, %d wrong, %d stopped%n", setting.name(), right, wrong.size(), stopped.size());
        wrong.forEach(System.out::println);
        stopped.forEach(System.out::println);
        return wrong.isEmpty() && outcomes.entrySet().stream()
                .allMatch(each -> each.getValue().error() == null || each.getKey().isKnownToStop(setting));
    }
}
