package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Logging that throws changes nothing for the caller. */
class ThrowingLogTest {
    private final Logger logger = Logger.getLogger("io.lazyfree");
    private final AtomicInteger records = new AtomicInteger();

    @BeforeEach
    void breakTheLog() {
        logger.setLevel(Level.ALL);
        logger.setFilter(record -> {
            if (records.incrementAndGet() % 2 == 0) {
                throw new AssertionError("broken");
            }
            throw new IllegalStateException("broken");
        });
    }

    @AfterEach
    void mendIt() {
        logger.setFilter(null);
        logger.setLevel(null);
        assertThat(records).hasValueGreaterThan(1);
    }

    @Test
    void everyBlockReachesItsCallerAndComesBack() {
        try (GpuPool pool = simulated().initialSize(2 * MIB).limit(64 * MIB).maxIdle(2 * MIB).build()) {
            long block = pool.allocate(32 * MIB);
            try (DeviceBuffer buffer = pool.buffer(16 * MIB)) {
                assertThat(pool.stats().liveBytes()).isEqualTo(pool.sizeOf(block) + buffer.size());
                assertThatThrownBy(() -> pool.allocate(32 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
            }
            pool.free(block);
            pool.trim();
            assertThat(pool.stats().reservedBytes()).isZero();
        }
    }

    @Test
    void aCloseThatReportsLeaksStillFreesTheName() {
        for (int round = 0; round < 2; round++) {
            try (GpuPool pool = simulated().debug(true).jmxName("leaky").build()) {
                assertThat(pool.allocate(MIB)).isNotZero();
            }
        }
    }
}
