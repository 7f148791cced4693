package io.lazyfree.benchmarks;

import io.lazyfree.LazyFreeCache;
import java.util.Objects;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/** A lookup and an addition, with one block of each of 1,024 sizes in the cache. */
@State(Scope.Thread)
public class CacheBenchmark {
    private final LazyFreeCache cache = LazyFreeCache.create(Long.MAX_VALUE, (address, size) -> {});
    private final Sizes sizes = new Sizes();

    @Setup
    public void fill() {
        for (int i = 0; i < Sizes.COUNT; i++) {
            long size = sizes.next();
            cache.add(Sizes.addressFor(size), size);
        }
    }

    @Benchmark
    public void exact() {
        long size = sizes.next();
        cache.add(cache.takeExact(size), size);
    }

    @Benchmark
    public void minSize() {
        LazyFreeCache.Block block = Objects.requireNonNull(cache.takeAtLeast(sizes.next() - 1));
        cache.add(block.address(), block.size());
    }
}
