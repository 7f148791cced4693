package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static io.lazyfree.Fixtures.simulated;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The retries go on while handlers get somewhere, and end whatever else happens in the pool. */
class SpillProgressTest {
    private final GpuPool pool = simulated().limit(64 * MIB).build();
    private final Deque<Long> spare = new ArrayDeque<>();
    private int calls;

    @AfterEach
    void close() {
        pool.close();
    }

    private static void onAnotherThread(Runnable work) {
        CompletableFuture.runAsync(work).join();
    }

    /** Adds a handler that does this, and claims to have helped. */
    private void alwaysClaim(Runnable work) {
        pool.addSpillHandler(bytes -> {
            assertThat(++calls).as("the retries end").isLessThan(10_000);
            work.run();
            return true;
        });
    }

    private void assertFailsWithin(int mostCalls) {
        assertThatThrownBy(() -> pool.allocate(32 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
        assertThat(calls).isBetween(16, mostCalls);
    }

    private void keepMostOfThePool() {
        pool.allocate(256);
        pool.allocate(60 * MIB);
    }

    @Test
    void aClaimWithNothingBehindItIsNoSpill() {
        keepMostOfThePool();
        alwaysClaim(() -> { });
        assertFailsWithin(16);
        assertThat(pool.stats().spills()).isZero();
    }

    @Test
    void anotherThreadsComingsAndGoingsAreNoProgress() {
        keepMostOfThePool();
        alwaysClaim(() -> onAnotherThread(() -> {
            if (spare.isEmpty()) {
                spare.add(pool.allocate(256));
            } else {
                pool.free(spare.remove());
            }
        }));
        assertFailsWithin(18);
    }

    @Test
    void aHandlersOwnScratchMemoryIsNoProgress() {
        keepMostOfThePool();
        alwaysClaim(() -> {
            pool.free(pool.allocate(256));
            pool.buffer(256).close();
            pool.free(pool.tryReuse(256));
            pool.free(0);
        });
        assertFailsWithin(16);
    }

    @Test
    void aHandlerDoesNotChaseAnotherThreadsAllocationsForEver() {
        keepMostOfThePool();
        alwaysClaim(() -> {
            onAnotherThread(() -> spare.add(pool.allocate(256)));
            pool.free(spare.remove());
        });
        assertFailsWithin(300);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aHandlerMayFreeThousandsOfSmallBlocksOneAtATime(boolean delegates) {
        pool.allocate(32 * MIB);
        while (spare.size() < 2000) {
            spare.add(pool.allocate(256));
        }
        Runnable freeOne = () -> pool.free(spare.remove());
        alwaysClaim(delegates ? () -> onAnotherThread(freeOne) : freeOne);
        assertThat(pool.allocate(32 * MIB)).isNotZero();
        assertThat(calls).isEqualTo(2000);
    }

    @Test
    void aHandlerThatLosesItsRoomToOtherThreadsGoesOn() {
        spare.addAll(List.of(pool.allocate(32 * MIB), pool.allocate(32 * MIB)));
        alwaysClaim(() -> {
            pool.free(spare.remove());
            if (calls < 100) {
                onAnotherThread(() -> spare.add(pool.allocate(32 * MIB)));
            }
        });
        assertThat(pool.allocate(32 * MIB)).isNotZero();
    }

    @Test
    void aFalseClaimDoesNotHideTheLaterHandlers() {
        while (spare.size() < 32) {
            spare.add(pool.allocate(2 * MIB));
        }
        alwaysClaim(() -> { });
        alwaysClaim(() -> pool.free(spare.remove()));
        pool.addSpillHandler(bytes -> {
            throw new AssertionError("asked while an earlier handler still helps");
        });
        assertThat(pool.allocate(64 * MIB)).isNotZero();
        assertThat(pool.stats().spills()).isEqualTo(32);
    }

    @Test
    void onlyAFailureThatReachesTheCallerGetsAReport(@TempDir Path folder) throws IOException {
        Path file = folder.resolve("events.jfr");
        try (Recording recording = new Recording()) {
            recording.enable("jdk.JavaExceptionThrow");
            recording.start();
            pool.addSpillHandler(bytes -> {
                spare.forEach(pool::free);
                spare.clear();
                return true;
            });
            while (pool.stats().spills() < 10) {
                spare.add(pool.allocate(32 * MIB));
            }
            pool.allocate(32 * MIB);
            assertThatThrownBy(() -> pool.allocate(64 * MIB)).isInstanceOf(GpuOutOfMemoryException.class);
            recording.dump(file);
        }
        assertThat(RecordingFile.readAllEvents(file)).filteredOn(event -> event.hasField("thrownClass")
                && event.getClass("thrownClass").getName().equals(GpuOutOfMemoryException.class.getName())).hasSize(1);
    }
}
