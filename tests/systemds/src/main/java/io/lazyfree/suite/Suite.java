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
import java.util.stream.IntStream;
import java.util.stream.Stream;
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

    @Option(names = "--expressions", description = "how many scripts to generate, of one expression each")
    private int expressions = 2000;

    @Option(names = "--seed", description = "of the generated scripts")
    private long seed = 1;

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
        List<Script> scripts = Stream.concat(Script.under(folder).stream(),
                        IntStream.range(0, expressions).mapToObj(index -> Script.generated(seed, index)))
                .filter(each -> only.matcher(each.name()).find()).toList();
        if (scripts.isEmpty()) {
            throw new IllegalArgumentException("no script under " + folder + " matches \"" + only + "\"");
        }
        List<Setting> chosen = settings.stream().map(Suite::setting).toList();
        List<Setting> all = Stream.concat(Stream.of(Setting.CPU, Setting.UNOPTIMISED), chosen.stream()).toList();
        Runner runner = new Runner(agent, Files.createDirectories(logs), Worker.class);
        ExecutorService threads = Executors.newFixedThreadPool(jobs);
        // Large scripts take turns, because two may not fit the GPU.
        ExecutorService oneThread = Executors.newSingleThreadExecutor();
        try {
            Map<Setting, List<Batch>> started = new LinkedHashMap<>();
            for (Setting setting : all) {
                started.put(setting, batches(setting, scripts).stream().map(batch -> new Batch(batch,
                        (batch.get(0).isLarge() ? oneThread : threads).submit(() -> runner.run(setting, batch))))
                        .toList());
            }
            Map<Script, Outcome> references = collect(started.get(Setting.CPU));
            Map<Script, Outcome> unoptimised = collect(started.remove(Setting.UNOPTIMISED));
            boolean passed = true;
            for (Setting setting : started.keySet()) {
                Score score = new Score(setting, collect(started.get(setting)), references, unoptimised);
                System.out.print(score);
                passed &= score.passes();
            }
            return passed ? 0 : 1;
        } finally {
            threads.shutdownNow();
            oneThread.shutdownNow();
        }
    }

    private static Setting setting(String name) {
        return Setting.ON_GPU.stream().filter(setting -> setting.name().equals(name)).findAny().orElseThrow(() ->
                new IllegalArgumentException("no setting is called \"" + name + "\"; --help lists them"));
    }

    /** The scripts for each JVM. Without the repairs, one script can harm the next, so each then gets its own. */
    private List<List<Script>> batches(Setting setting, List<Script> scripts) {
        List<Script> small = scripts.stream().filter(each -> setting.runs(each) && !each.isLarge()).toList();
        List<Script> large = scripts.stream().filter(each -> setting.runs(each) && each.isLarge()).toList();
        boolean shares = setting.isOnCpu() || setting.isRepaired();
        int count = shares ? Math.max(jobs / Math.min(settings.size() + 2, 4), 1) : small.size();
        Stream<List<Script>> dealt = IntStream.range(0, count).mapToObj(first ->
                IntStream.iterate(first, i -> i < small.size(), i -> i + count).mapToObj(small::get).toList());
        return Stream.concat(Stream.of(large), dealt).filter(batch -> !batch.isEmpty()).toList();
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
}
