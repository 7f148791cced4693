package io.lazyfree.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.codahale.metrics.MetricRegistry;
import io.lazyfree.AllocationTag;
import io.lazyfree.DeviceBuffer;
import io.lazyfree.GpuPool;
import io.lazyfree.GpuStream;
import io.lazyfree.InvalidPointerException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TaskScopeTest {
    private final GpuPool pool = GpuPool.builder().simulated(80L << 30).build();
    private final MeteredPool home = metered(pool);
    private final MetricRegistry metrics = new MetricRegistry();
    private final TaskScope scope = scopeOf(home, 7);

    private static MeteredPool metered(GpuPool pool) {
        return new MeteredPool(new Gpu("0", 0), pool, Settings.NO_MAX_WAIT);
    }

    private static TaskScope scopeOf(MeteredPool pool, long task) {
        return new TaskScope(pool, task, pool.admission.ticket(0, () -> false));
    }

    @BeforeEach
    void publish() {
        home.publish(metrics);
    }

    @AfterEach
    void closePool() {
        home.close();
    }

    @Test
    void aBlockThatWentToAnotherTaskIsLeftAlone() {
        DeviceBuffer early = scope.buffer(4096);
        long address = early.address();
        early.close();
        try (DeviceBuffer other = scopeOf(home, 8).buffer(4096)) {
            scope.end();
            assertThat(other.address()).isEqualTo(address);
            assertThat(pool.sizeOf(address)).isEqualTo(4096);
            assertThat(metric("reclaimedBlocks")).isZero();
        }
    }

    @Test
    void aRawFreeCannotTakeABlockFromTheScope() {
        DeviceBuffer buffer = scope.buffer(4096, GpuStream.DEFAULT, AllocationTag.of("join"));
        assertThatThrownBy(() -> pool.free(buffer.address())).isInstanceOf(InvalidPointerException.class);
        assertThat(pool.liveByTag()).singleElement().asString().contains("join");
        scope.end();
        buffer.close();
        assertThat(metric("frees")).isOne();
    }

    @Test
    void openBuffersAreFoundAmongManyClosedOnes() {
        for (int i = 1; i <= 5000; i++) {
            DeviceBuffer buffer = scope.buffer(256L * i);
            if (i % 2 == 0) {
                buffer.close();
            }
        }
        scope.buffer(0);
        scope.end();
        assertThat(metric("reclaimedBlocks")).isEqualTo(2500);
        assertThat(metric("liveBytes")).isZero();
    }

    @Test
    void aBufferIsReclaimedOnItsOwnStream(@TempDir Path folder) throws IOException {
        Path trace = folder.resolve("trace.csv");
        try (GpuPool traced = GpuPool.builder().simulated(1L << 30).recordTrace(trace).build()) {
            TaskScope task = scopeOf(metered(traced), 1);
            try (GpuStream stream = traced.register(0xa0)) {
                task.buffer(512, stream);
            }
            task.end();
        }
        assertThat(Files.readAllLines(trace)).filteredOn(line -> line.contains(",free,"))
                .singleElement().asString().endsWith(",512,0xa0");
    }

    @Test
    void anAllocationThatTheEndOvertakesIsGivenBack() {
        pool.addSpillHandler(bytes -> {
            scope.end();
            return true;
        });
        pool.injectOutOfMemory(1);
        assertThatIllegalStateException().isThrownBy(() -> scope.buffer(256)).withMessageContaining("task 7 has ended");
        assertThat(List.of(metric("allocations"), metric("frees"))).containsOnly(1L);
    }

    @RepeatedTest(5)
    void threadsThatRaceWithTheEndFreeEachBlockOnce() throws InterruptedException {
        ExecutorService threads = Executors.newFixedThreadPool(4);
        CountDownLatch busy = new CountDownLatch(2000);
        List<Future<?>> workers = new ArrayList<>();
        for (int i = 0; i < 4; i++) {
            workers.add(threads.submit(() -> {
                while (true) {
                    scope.buffer(256);
                    scope.buffer(512).close();
                    busy.countDown();
                }
            }));
        }
        threads.shutdown();
        busy.await();
        scope.end();
        workers.forEach(worker -> assertThatThrownBy(worker::get).hasMessageContaining("has ended"));
        assertThat(metric("frees")).isEqualTo(metric("allocations"));
        assertThat(metric("doubleFrees") + metric("invalidFrees") + metric("liveBytes")).isZero();
    }

    @Test
    void aTaskAndTheMetricsOutliveThePool() {
        scope.buffer(1000);
        home.close();
        scope.end();
        assertThat(metric("peakLiveBytes")).isEqualTo(1000);
        assertThat(metric("allocations")).isOne();
        assertThat(metric("reservedBytes")).isZero();
    }

    private long metric(String name) {
        return (Long) metrics.getGauges().get("gpu0." + name).getValue();
    }
}
