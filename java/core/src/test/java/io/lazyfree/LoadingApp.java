package io.lazyfree;

import static io.lazyfree.Await.awaitUntil;

import io.lazyfree.tasks.SpillStore;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;

/** What {@link LoadingServer} deploys. Like most applications, it keeps its things in a static field. */
public final class LoadingApp implements Function<String, Object> {
    private static final List<Object> KEPT = new ArrayList<>();

    @Override
    public Object apply(String errand) {
        return switch (errand) {
            case "close" -> {
                try (GpuPool pool = useEverything("closed.csv")) {
                    yield pool.stats().allocations();
                }
            }
            case "forget" -> useEverything("forgotten.csv").stats().allocations();
            case "drop" -> dropAfterItsTimeout();
            case "view" -> view();
            case "fail" -> fail();
            case "name" -> refusal(() -> keep(builder().jmxName("app").build()));
            case "close-kept" -> {
                ((GpuPool) KEPT.get(0)).close();
                yield "closed";
            }
            default -> throw new IllegalArgumentException(errand);
        };
    }

    private static <T> T keep(T thing) {
        KEPT.add(thing);
        return thing;
    }

    private static GpuPoolBuilder builder() {
        return GpuPool.builder().simulated(1 << 30).limit(64 << 20);
    }

    private static GpuPool useEverything(String trace) {
        GpuPool pool = keep(builder().debug(true).jmxName("app").recordTrace(Path.of(trace)).build());
        pool.addSpillHandler(bytes -> false);
        // Large enough for other threads to help.
        keep(pool.buffer(4 << 20, GpuStream.PER_THREAD, AllocationTag.of("app"))).copyFrom(new byte[4 << 20]);
        refusal(() -> pool.allocate(64 << 20));
        keep(pool.beginCapture(pool.register(0x1000)));
        keep(LazyFreeCache.create(1 << 20, (address, size) -> { }));
        NativeInterop.poolPointer(keep(builder().build()));
        view();
        GpuPool small = keep(builder().limit(2 << 20).build());
        keep(SpillStore.create(small, 0, Path.of("spills"))).add(small.buffer(2 << 20));
        small.free(small.allocate(2 << 20));
        return pool;
    }

    private static List<String> dropAfterItsTimeout() {
        GpuPool pool = builder().idleTimeout(Duration.ofMillis(1)).build();
        pool.free(pool.allocate(4 << 20));
        awaitUntil(() -> pool.stats().reservedBytes() == 0);
        List<String> timers = LoadingServer.timerThreads();
        Reference.reachabilityFence(pool);
        return timers;
    }

    private static ByteBuffer view() {
        return keep(keep(builder().memory(MemoryKind.PINNED_HOST).build()).buffer(4096).hostView().putInt(0, 42));
    }

    /** Has native code make an object of each class that it can without a GPU. */
    private static List<String> fail() {
        try (GpuPool pool = builder().build()) {
            long freed = pool.allocate(256);
            pool.free(freed);
            return List.of(nameIfOwn(pool.device()), refusal(() -> pool.allocate(1 << 30)),
                    refusal(() -> pool.sizeOf(1)), refusal(() -> GpuPool.onDevice(99)), refusal(() -> {
                        pool.free(freed);
                        return freed;
                    }));
        }
    }

    private static String refusal(Supplier<?> call) {
        try {
            call.get();
            return "accepted";
        } catch (RuntimeException e) {
            return nameIfOwn(e);
        }
    }

    private static String nameIfOwn(Object object) {
        ClassLoader loader = object.getClass().getClassLoader();
        return loader == null || loader == LoadingApp.class.getClassLoader() ? object.getClass().getName() : "foreign";
    }
}
