package io.lazyfree;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;

/** What a {@link LoadingJvm} runs. Each argument is a step, which prints one line. */
public final class LoadingProbe {
    private LoadingProbe() {}

    public static void main(String[] steps) throws Exception {
        for (String step : steps) {
            switch (step) {
                case "cache" -> System.out.println(makeCache());
                case "allocate" -> System.out.println(allocate());
                case "availability" -> System.out.println(Gpus.whyUnavailable().orElse("available"));
                case "classes" -> System.out.println("initialised " + initialiseEveryClass());
                case "class-loaders" -> allocateInTwoClassLoaders();
                case "preload" -> {
                    System.loadLibrary("lazyfree");
                    System.out.println("preloaded");
                }
                case "forget-tmpdir" -> System.out.println("forgot " + System.clearProperty("lazyfree.tmpdir"));
                default -> throw new IllegalArgumentException(step);
            }
        }
    }

    /** {@return the live bytes and the files that the library is mapped from, or why it is not} */
    public static String allocate() throws IOException {
        try (GpuPool pool = GpuPool.builder().simulated(1 << 30).build(); DeviceBuffer buffer = pool.buffer(4096)) {
            List<String> files = Files.readAllLines(Path.of("/proc/self/maps")).stream()
                    .filter(line -> line.contains("liblazyfree")).map(line -> line.substring(line.indexOf('/')))
                    .distinct().toList();
            return "allocated " + pool.sizeOf(buffer.address()) + " with " + String.join(", ", files);
        } catch (UnsupportedOperationException e) {
            return "refused: " + e.getMessage();
        }
    }

    private static String makeCache() {
        try {
            LazyFreeCache.create(1 << 20, (address, size) -> { }).close();
            return "made";
        } catch (UnsupportedOperationException e) {
            return "refused: " + e.getMessage();
        }
    }

    private static List<String> initialiseEveryClass() throws IOException, ClassNotFoundException {
        List<String> names = new ArrayList<>();
        try (JarFile jar = new JarFile(classPath()[0])) {
            for (JarEntry entry : jar.stream().filter(e -> e.getName().matches("io/[\\w/$]+\\.class")).toList()) {
                names.add(Class.forName(entry.getName().replace(".class", "").replace('/', '.')).getSimpleName());
            }
        }
        return names;
    }

    /** Both load at once, and stay reachable so that neither library is unloaded. */
    private static void allocateInTwoClassLoaders() throws Exception {
        URL[] urls = {new File(classPath()[0]).toURI().toURL(), new File(classPath()[1]).toURI().toURL()};
        ClassLoader parent = ClassLoader.getPlatformClassLoader();
        ExecutorService threads = Executors.newCachedThreadPool();
        try (URLClassLoader first = new URLClassLoader(urls, parent);
                URLClassLoader second = new URLClassLoader(urls, parent)) {
            for (Future<Object> result : threads.invokeAll(List.of(allocateIn(first), allocateIn(second)))) {
                System.out.println(result.get());
            }
        } finally {
            threads.shutdown();
        }
    }

    private static Callable<Object> allocateIn(ClassLoader loader) {
        return () -> loader.loadClass(LoadingProbe.class.getName()).getMethod("allocate").invoke(null);
    }

    /** The jar, then this class's directory. */
    private static String[] classPath() {
        return System.getProperty("java.class.path").split(File.pathSeparator);
    }
}
