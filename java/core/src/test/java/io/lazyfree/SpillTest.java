package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowableOfType;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class SpillTest {
    private static final long BLOCK = 4 * MIB;

    private final GpuPool pool = simulated().limit(64 * BLOCK).build();
    private final Queue<Long> spillable = new ConcurrentLinkedQueue<>();

    @AfterEach
    void close() {
        pool.close();
    }

    private void fillWith(int blocks) {
        for (int i = 0; i < blocks; i++) {
            spillable.add(pool.allocate(BLOCK, AllocationTag.of("cached")));
        }
    }

    private boolean spillOne() {
        Long address = spillable.poll();
        if (address != null) {
            pool.free(address);
        }
        return address != null;
    }

    @Test
    void handlersAreToldWhatIsStillNeededAfterIdleMemoryIsUsedUp() {
        fillWith(64);
        spillOne();
        List<Long> needs = new ArrayList<>();
        pool.addSpillHandler(bytes -> false);
        pool.addSpillHandler(bytes -> needs.add(bytes) && spillOne());
        pool.allocate(4 * BLOCK);
        assertThat(needs).containsExactly(3 * BLOCK, 2 * BLOCK, BLOCK);
        assertThat(pool.stats().spills()).isEqualTo(3);
    }

    @Test
    void theErrorSaysWhy() {
        fillWith(62);
        pool.allocate(MIB + 1);
        GpuOutOfMemoryException e = catchThrowableOfType(GpuOutOfMemoryException.class, () -> pool.allocate(2 * BLOCK));
        assertThat(e.verdict()).isEqualTo(GpuOutOfMemoryException.Verdict.LIMIT_REACHED);
        assertThat(List.of(e.requestedBytes(), e.liveBytes(), e.idleBytes(), e.limitBytes(), e.deviceFreeBytes()))
                .containsExactly(2 * BLOCK, 62 * BLOCK + MIB + 1, MIB - 1, 64 * BLOCK, pool.deviceFreeBytes());
        assertThat(e.holders())
                .containsExactly(new TagUsage("cached", 62 * BLOCK, 62), new TagUsage("untagged", MIB + 1, 1));
        assertThat(e).hasMessageContainingAll("limit reached", "cached 248 MiB in 62 blocks");
    }

    @Test
    void aHandlerThatAllocatesDoesNotSpillInTurn() {
        fillWith(64);
        AtomicInteger calls = new AtomicInteger();
        pool.addSpillHandler(bytes -> {
            calls.incrementAndGet();
            assertThatThrownBy(() -> pool.allocate(BLOCK)).isInstanceOf(GpuOutOfMemoryException.class);
            return spillOne();
        });
        pool.allocate(BLOCK);
        assertThat(calls).hasValue(1);
    }

    @Test
    void aHandlersExceptionCarriesTheReportAndLeavesThePoolWorking() {
        fillWith(64);
        SpillHandler broken = bytes -> {
            throw new UnsupportedOperationException("disk full");
        };
        pool.addSpillHandler(broken);
        assertThatThrownBy(() -> pool.allocate(BLOCK)).hasMessage("disk full")
                .satisfies(e -> assertThat(e.getSuppressed()).hasOnlyElementsOfType(GpuOutOfMemoryException.class));
        pool.removeSpillHandler(broken);
        pool.addSpillHandler(bytes -> spillOne());
        assertThat(pool.allocate(BLOCK)).isNotZero();
    }

    @Test
    void threadsThatRunOutAtOnceAllSucceed() {
        fillWith(64);
        pool.addSpillHandler(bytes -> spillOne());
        Fixtures.inParallel(8, thread -> {
            for (int i = 0; i < 500; i++) {
                spillable.add(pool.allocate(BLOCK * (1 + i % 3), GpuStream.of(0x1000L * thread)));
            }
        });
        assertThat(pool.stats().allocations()).isEqualTo(64 + 8 * 500);
    }

    @Test
    void aVirtualThreadMayBlockInAHandlerWhileOthersGoOn() throws Exception {
        assumeTrue(Runtime.version().feature() >= 21, "needs virtual threads");
        ExecutorService threads =
                (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        fillWith(63);
        CompletableFuture<Void> spilling = new CompletableFuture<>();
        CompletableFuture<Boolean> mayGoOn = new CompletableFuture<>();
        pool.addSpillHandler(bytes -> spilling.complete(null) && mayGoOn.join() && spillOne() && spillOne());
        Future<Long> blocked = threads.submit(() -> pool.allocate(2 * BLOCK));
        spilling.join();

        Callable<Void> changeCarriers = () -> {
            long address = pool.allocate(1024);
            Thread.yield();
            pool.free(address);
            return null;
        };
        for (Future<Void> other : threads.invokeAll(Collections.nCopies(200, changeCarriers))) {
            other.get();
        }
        mayGoOn.complete(true);
        assertThat(pool.sizeOf(blocked.get())).isEqualTo(2 * BLOCK);
        threads.shutdown();
    }

    @Test
    void anInjectedFailureIsThrownUnlessAHandlerHelps() {
        fillWith(1);
        pool.addSpillHandler(bytes -> spillOne());
        pool.injectOutOfMemory(1);
        pool.allocate(8);
        assertThat(spillable).isEmpty();
        pool.injectOutOfMemory(1);
        assertThat(catchThrowableOfType(GpuOutOfMemoryException.class, () -> pool.allocate(8)).verdict())
                .isEqualTo(GpuOutOfMemoryException.Verdict.INJECTED);
        assertThat(pool.allocate(8)).isNotZero();
    }

    @Test
    void aForeignAllocationIsRetriedOnceAfterATrim() {
        pool.free(pool.allocate(BLOCK));
        AtomicInteger attempts = new AtomicInteger();
        assertThat(pool.trimAndRetry(() -> 10 / attempts.getAndIncrement())).isEqualTo(10);
        assertThat(pool.stats().reservedBytes()).isZero();
        attempts.set(0);
        assertThatThrownBy(() -> pool.trimAndRetry(() -> 10 / attempts.getAndIncrement()))
                .as("with nothing to trim").isInstanceOf(ArithmeticException.class);
    }
}
