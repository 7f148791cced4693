package io.lazyfree.internal.tasks;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

/** Which time counts towards a time-out. The clock is a number. */
class WaitedTimeTest {
    @Test
    void waitsOfOneRunThatOverlapCountOnce() {
        RunState run = new RunState();
        assertThat(run.beginWait(100)).isZero();
        assertThat(run.beginWait(102)).isEqualTo(2);
        run.endWait(105);
        run.endWait(110);
        assertThat(run.beginWait(500)).isEqualTo(10);
    }

    @Test
    void theTimeThatRepeatedWorkRunsIsNoPartOfItsStall() {
        Stall stall = new Stall(new Account(null, "", 0), 100);
        stall.behindTaskAt(true, 101);
        stall.pause(102);
        stall.resume(500);
        assertThat(500 - stall.since()).isEqualTo(2);
        assertThat(500 - stall.behindTaskAt(false, 500)).isOne();
    }

    @Test
    void aTaskThatBeganWhileRepeatedWorkRanForLongMayCauseItsStall() {
        synchronized (Arbiter.LOCK) {
            Stall stall = new Stall(new Account(null, "", 0), 100);
            stall.pause(110);
            Task later = new Task(stall.account, null, false, false);
            stall.resume(111);
            assertThat(stall.lastTaskBefore()).isLessThan(later.number);
            stall.pause(120);
            stall.resume(500);
            assertThat(stall.lastTaskBefore()).isEqualTo(later.number);
        }
    }
}
