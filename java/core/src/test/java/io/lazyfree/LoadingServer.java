package io.lazyfree;

import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Stream;
import javax.management.ObjectName;

/** An application server without lazyfree. It takes a scenario and the jars, and prints its findings. */
public final class LoadingServer {
    private static final int ROUNDS = 4;
    private static final List<Reference<ClassLoader>> DROPPED = new ArrayList<>();

    private LoadingServer() {}

    public static void main(String[] arguments) throws Exception {
        String jar = arguments[1];
        switch (arguments[0]) {
            case "close", "forget" -> {
                for (int round = 0; round < ROUNDS; round++) {
                    deployAndDrop(jar, arguments[0]);
                }
                awaitNothingLeft();
                say("ended traces", endedTraces());
                say("copies", copies());
            }
            case "view" -> {
                ByteBuffer view = (ByteBuffer) deployAndDrop(jar, "view");
                collectUntil(() -> DROPPED.get(0).refersTo(null));
                deployAndDrop(jar, "fail");
                say("read", view.getInt(0));
                view = null;
                awaitNothingLeft();
            }
            case "timer" -> {
                Function<String, Object> app = deploy(jar, "io");
                say("dropped", app.apply("drop"));
                collectUntil(() -> timerThreads().isEmpty());
                say("timers", timerThreads());
                Reference.reachabilityFence(app);
            }
            case "together" -> together(deploy(jar, "io"), deploy(jar, "io"));
            case "evicted-dropped" -> succeedAnEvictedPool(jar, false);
            case "evicted-closed" -> succeedAnEvictedPool(jar, true);
            case "relocated" -> {
                say("original", deploy(jar, "io").apply("fail"));
                say("relocated", deploy(arguments[2], "my").apply("fail"));
            }
            default -> throw new IllegalArgumentException(arguments[0]);
        }
    }

    private static void together(Function<String, Object> first, Function<String, Object> second) throws Exception {
        // The second was deployed last, so the thread's context is its class loader.
        say("first", first.apply("fail"));
        say("second", second.apply("fail"));
        say("names", List.of(first.apply("name"), second.apply("name")));
        say("live bytes", ManagementFactory.getPlatformMBeanServer()
                .getAttribute(new ObjectName("io.lazyfree:type=GpuPool,name=app"), "LiveBytes"));
        say("copies", copies());
        Reference.reachabilityFence(first);
    }

    /** A server may clear an application's beans away, so that the next deployment can have their names. */
    private static void succeedAnEvictedPool(String jar, boolean closes) throws Exception {
        ObjectName name = new ObjectName("io.lazyfree:type=GpuPool,name=app");
        Function<String, Object> first = deploy(jar, "io");
        first.apply("name");
        ManagementFactory.getPlatformMBeanServer().unregisterMBean(name);
        Function<String, Object> second = deploy(jar, "io");
        say("successor", second.apply("name"));
        if (closes) {
            first.apply("close-kept");
        }
        first = null;
        collectUntil(() -> leftOver().stream().filter("lazyfree-cleaner"::equals).count() == 1);
        say("listed", ManagementFactory.getPlatformMBeanServer().isRegistered(name));
        Reference.reachabilityFence(second);
    }

    private static void say(String what, Object finding) {
        System.out.println(what + ": " + finding);
    }

    @SuppressWarnings("unchecked")
    private static Function<String, Object> deploy(String jar, String domain) throws Exception {
        URL[] path = {Path.of(jar).toUri().toURL(),
            LoadingServer.class.getProtectionDomain().getCodeSource().getLocation()};
        ClassLoader loader = new URLClassLoader(path, ClassLoader.getPlatformClassLoader());
        Thread.currentThread().setContextClassLoader(loader);
        Class<?> app = loader.loadClass(domain + ".lazyfree.LoadingApp");
        return (Function<String, Object>) app.getConstructor().newInstance();
    }

    private static Object deployAndDrop(String jar, String errand) throws Exception {
        Function<String, Object> app = deploy(jar, "io");
        try (URLClassLoader loader = (URLClassLoader) app.getClass().getClassLoader()) {
            DROPPED.add(new WeakReference<>(loader));
            return app.apply(errand);
        } finally {
            Thread.currentThread().setContextClassLoader(null);
        }
    }

    private static void awaitNothingLeft() {
        collectUntil(() -> leftOver().isEmpty());
        say("left", leftOver());
    }

    /** Gives up before 10 s, when the idle helper threads of copies would end by themselves. */
    private static void collectUntil(BooleanSupplier done) {
        Await.collectGarbageForAtMost(Duration.ofSeconds(8), done);
    }

    private static List<Object> leftOver() {
        List<Object> left = new ArrayList<>();
        DROPPED.stream().filter(loader -> !loader.refersTo(null)).forEach(loader -> left.add("a class loader"));
        Thread.getAllStackTraces().keySet().stream().map(Thread::getName).filter(name -> name.contains("lazyfree"))
                .forEach(left::add);
        left.addAll(timerThreads());
        ManagementFactory.getPlatformMBeanServer().queryNames(null, null).stream()
                .filter(name -> name.getDomain().equals("io.lazyfree")).forEach(left::add);
        String[] spills = new File("spills").list();
        left.addAll(spills == null ? List.of() : List.of(spills));
        return left;
    }

    /** The JVM does not know the threads of idle timeouts, and only Linux lists them. */
    static List<String> timerThreads() {
        List<String> names = new ArrayList<>();
        for (File thread : Objects.requireNonNullElse(new File("/proc/self/task").listFiles(), new File[0])) {
            try {
                names.add(Files.readString(thread.toPath().resolve("comm")).strip());
            } catch (IOException ended) {
                continue;
            }
        }
        return names.stream().filter("lazyfree-idle"::equals).toList();
    }

    /** A trace ends when its pool has given its memory back. */
    private static int endedTraces() throws IOException {
        int ended = 0;
        try (Stream<Path> files = Files.list(Path.of(""))) {
            for (Path file : files.filter(Files::isRegularFile).toList()) {
                ended += Files.readString(file).endsWith("#lazyfree end\n") ? 1 : 0;
            }
        }
        return ended;
    }

    /** Windows cannot delete a library that is loaded, so there each has a directory. */
    private static long copies() throws IOException {
        if (System.getProperty("os.name").startsWith("Windows")) {
            return Path.of(System.getProperty("java.io.tmpdir")).toFile().list().length;
        }
        return Files.readAllLines(Path.of("/proc/self/maps")).stream().filter(line -> line.contains("liblazyfree"))
                .map(line -> line.substring(line.indexOf('/'))).distinct().count();
    }
}
