package io.lazyfree.internal.tasks;

import static org.assertj.core.api.Assertions.assertThat;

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
    void waitsInVainAddUpUntilThereIsMoreRoomThanEver() {
        RunState run = new RunState();
        run.countWaitInVain(50, 20, 100);
        run.countWaitInVain(30, 10, 1000);
        run.countWaitInVain(30, 20, 1005);
        assertThat(run.waitedInVain()).isEqualTo(35);
        run.countWaitInVain(30, 21, 2000);
        assertThat(run.waitedInVain()).isZero();
    }
}
