package io.lazyfree;

import static io.lazyfree.Await.awaitUntil;

import io.lazyfree.tasks.SpillStore;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.concurrent.Callable;
import java.util.logging.Level;
import java.util.logging.Logger;
import javax.management.ObjectName;

/** Works in a shutdown hook, after the JDK's logging has been reset by its own. */
public final class LoadingShutdownProbe {
    private static final Logger LOGGER = Logger.getLogger("io.lazyfree");

    private LoadingShutdownProbe() {}

    public static void main(String[] arguments) {
        if (arguments[0].equals("first-use")) {
            atShutdown(LoadingShutdownProbe::useEverything);
            return;
        }
        LOGGER.setLevel(Level.parse(arguments[0]));
        GpuPool pool = GpuPool.builder().simulated(1 << 30).debug(true).build();
        pool.allocate(1 << 20, AllocationTag.of("forgotten"));
        atShutdown(() -> {
            pool.close();
            return "closed";
        });
    }

    private static void atShutdown(Callable<String> work) {
        Logger root = Logger.getLogger("");
        root.getHandlers();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            awaitUntil(() -> root.getHandlers().length == 0);
            try {
                System.out.println(work.call());
            } catch (Exception | LinkageError e) {
                e.printStackTrace();
            }
        }));
    }

    /** It leaves the pool open. */
    private static String useEverything() throws Exception {
        GpuPool pool = GpuPool.builder().simulated(1 << 30).limit(8 << 20).debug(true).jmxName("late")
                .recordTrace(Path.of("trace.csv")).build();
        try (SpillStore store = SpillStore.create(pool, 0, Path.of("spills"))) {
            store.add(pool.buffer(6 << 20));
            pool.free(pool.allocate(6 << 20));
            System.out.println("spilled " + store.diskBytes());
        }
        try (GpuPool other = GpuPool.builder().simulated(1 << 30).build()) {
            other.allocate(256, AllocationTag.of("forgotten"));
        }
        pool.allocate(12_345);
        return "live " + ManagementFactory.getPlatformMBeanServer()
                .getAttribute(new ObjectName("io.lazyfree:type=GpuPool,name=late"), "LiveBytes");
    }
}
