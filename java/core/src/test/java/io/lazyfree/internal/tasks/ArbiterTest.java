package io.lazyfree.internal.tasks;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.GpuPool;
import io.lazyfree.internal.Facades;
import io.lazyfree.internal.jni.BlockRequest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ArbiterTest {
    /** Work that was rolled back stays away until that count rises. */
    @ParameterizedTest
    @CsvSource({"false, 3", "true, 0"})
    void innerTasksThatEndWithARollbackHaveNotFinished(boolean isRolledBack, long finished) {
        synchronized (Arbiter.LOCK) {
            Account account = new Account(null, "", 1024);
            Task outer = new Task(account, new RunState(), true, false);
            Task inner = new Task(account, new RunState(), true, false);
            Task scope = new Task(account, null, false, false);
            outer.rolledBack = isRolledBack;
            Arbiter.ended(scope);
            Arbiter.ended(inner);
            Arbiter.ended(outer);
            assertThat(account.queue.finished).isEqualTo(finished);
        }
    }

    @Test
    void theStallOfInnerWorkOutlastsARollbackOfTheOuter() {
        try (GpuPool pool = GpuPool.builder().simulated(1L << 30).build()) {
            PoolTasks tasks = PoolTasks.of(Facades.unwrap(pool).buffers());
            Task outer = tasks.open(tasks.root(), new RunState(), true);
            Task inner = tasks.open(tasks.root(), new RunState(), true);
            Request<?> request = new BlockingRequest<>(tasks, inner, tasks.root(), new BlockRequest(256, 0, 0), null);
            Stall stall = new Stall(tasks.root(), 0);
            synchronized (Arbiter.LOCK) {
                request.setStall(stall);
                inner.run.pauseStall(request, 10);
                request.setStall(null);
                GivingWay.rollBack(outer);
            }
            tasks.end(inner);
            tasks.end(outer);
            assertThat(outer.run.resumeStall(request, tasks.root(), 25)).isSameAs(stall);
            assertThat(stall.since()).isEqualTo(15);
        }
    }
}
