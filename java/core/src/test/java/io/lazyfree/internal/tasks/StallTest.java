package io.lazyfree.internal.tasks;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A stall that began at 0 with a room of 40, and that has stopped the newcomers from passing at 20. */
class StallTest {
    private static final Timeouts TIMEOUTS = new Timeouts(10, 20, 100, 300, 3000);

    private final Stall stall = new Stall(new Account(null, "", 96), 0);

    @BeforeEach
    void stopThePassers() {
        stall.observe(40, false, 0);
        assertThat(stall.beginPassing(10, TIMEOUTS)).isTrue();
        stall.observe(8, true, 20);
        stall.observe(24, false, 21);
        assertThat(stall.beginPassing(22, TIMEOUTS)).isFalse();
    }

    @Test
    void itGoesOnIfTheirLeavingMakesNoNewRoom() {
        stall.notePassersGone(40);
        assertThat(stall.observe(40, false, 23)).isFalse();
        assertThat(stall.since()).isZero();
        assertThat(stall.beginPassing(23, TIMEOUTS)).isTrue();
    }

    @Test
    void itBeginsAnewIfThereIsMoreRoomThanEver() {
        stall.notePassersGone(42);
        assertThat(stall.observe(42, false, 23)).isTrue();
        assertThat(stall.beginPassing(32, TIMEOUTS)).isFalse();
    }

    @Test
    void itGoesOnIfOthersPassBeforeTheyHaveLeft() {
        for (long now = 40; now < 4000; now += 40) {
            assertThat(stall.beginPassing(now, TIMEOUTS)).isTrue();
            assertThat(stall.since()).isZero();
            stall.observe(8, true, now + 10);
            stall.observe(24, false, now + 11);
        }
    }

    @Test
    void itDoesNotIfThereWasMoreRoomThanEverMeanwhile() {
        stall.observe(42, false, 23);
        stall.observe(24, false, 24);
        assertThat(stall.beginPassing(33, TIMEOUTS)).isTrue();
        assertThat(stall.since()).isEqualTo(23);
    }

    @Test
    void drainingEndsWithATryAfterThePassersHaveGoneAndIsNoProgress() {
        beginDrainingAt(63);
        assertThat(letsPassAfter(true, false, 64)).isFalse();
        assertThat(letsPassAfter(false, true, 65)).isFalse();
        assertThat(letsPassAfter(true, true, 66)).isTrue();
        assertThat(stall.since()).isZero();
    }

    @Test
    void drainingIsBriefIfThePassersStayAndComesAgain() {
        beginDrainingAt(63);
        assertThat(letsPassAfter(false, true, 72)).isFalse();
        assertThat(letsPassAfter(false, true, 73)).isTrue();
        assertThat(letsPassAfter(false, true, 112)).isTrue();
        assertThat(letsPassAfter(false, true, 113)).isFalse();
    }

    private void beginDrainingAt(long now) {
        stall.notePassersGone(40);
        assertThat(stall.beginPassing(23, TIMEOUTS)).isTrue();
        assertThat(letsPassAfter(false, true, now - 1)).isTrue();
        assertThat(letsPassAfter(true, true, now)).isTrue();
        assertThat(letsPassAfter(false, true, now)).isFalse();
    }

    private boolean letsPassAfter(boolean havePassersGone, boolean isFresh, long now) {
        stall.drainAtIntervals(havePassersGone, isFresh, now, TIMEOUTS);
        return stall.letsPass();
    }
}
