package io.lazyfree.pytorch;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.GpuPoolBuilder;
import io.lazyfree.NativeInterop;
import io.lazyfree.internal.adapters.AdapterPools;
import io.lazyfree.pytorch.internal.TorchAdapter;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInstance;

/** A stand-in that allocates from pools as GPUs 0 and 2. Each subclass runs in a JVM of its own. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class Installed {
    static final long MIB = 1 << 20;

    final GpuPool pool = builder().limit(100 * MIB).build();
    final GpuPool third = GpuPool.builder().simulated(1024 * MIB).build();

    abstract String generation();

    /** For GPU 0. */
    GpuPoolBuilder builder() {
        return GpuPool.builder().simulated(1024 * MIB);
    }

    @BeforeAll
    void install() {
        StandIn.load(generation() + "/libtorch_cuda.so");
        long[] handlers = {NativeInterop.handlerPointer(pool), 0, NativeInterop.handlerPointer(third)};
        TorchAdapter.install(new AdapterPools(List.of(pool, third), handlers, 0));
    }

    @BeforeEach
    void selectTheDefaultStream() {
        StandIn.select(0, 0);
    }

    @AfterEach
    void everythingGoesBackToTheDriver() {
        StandIn.emptyCache();
        assertThat(pool.stats().reservedBytes() + third.stats().reservedBytes()).isZero();
        assertThat(pool.stats().invalidFrees() + pool.stats().doubleFrees()).isZero();
        assertThat(StandIn.liveErrors()).isZero();
    }
}
