package io.lazyfree.jcuda;

import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lazyfree.GpuPool;
import io.lazyfree.Gpus;
import java.util.Optional;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;

/** Gives each test a pool on GPU 0, or skips it. */
@Tag("gpu")
abstract class GpuTest {
    /** The pool has room for one such block, so a second allocation must take the memory of the first. */
    static final long LARGE = 256L << 20;

    /** Enough writes of a large block that they are still running when the host has moved on. */
    static final int BACKLOG = 400;

    GpuPool pool;
    JCudaPool memory;

    @BeforeEach
    void openPool() {
        Optional<String> obstacle = Gpus.whyUnavailable();
        assumeTrue(obstacle.isEmpty(), obstacle::orElseThrow);
        pool = GpuPool.builder().device(0).limit(LARGE + LARGE / 4).build();
        memory = JCudaPool.of(pool);
    }

    @AfterEach
    void closePool() {
        if (pool != null) {
            pool.close();
        }
    }
}
