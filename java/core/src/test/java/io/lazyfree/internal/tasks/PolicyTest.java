package io.lazyfree.internal.tasks;

import static org.assertj.core.api.Assertions.assertThat;

import io.lazyfree.internal.tasks.Policy.Deadlock;
import io.lazyfree.internal.tasks.Policy.Decision;
import io.lazyfree.internal.tasks.Policy.Holder;
import io.lazyfree.internal.tasks.Policy.Snapshot;
import io.lazyfree.internal.tasks.Policy.Step;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

/** Who gives way, and when. The clock is a number. */
class PolicyTest {
    private static final long SECOND = 1_000_000_000;
    private static final long START = 1000 * SECOND;

    private List<Holder<String>> repeatable = List.of();
    private List<Holder<String>> unrepeatable = List.of();
    private boolean allWait = true;
    private boolean mayYield;
    private boolean maySplit;
    private boolean isCertain = true;
    private boolean isHopeless;
    private boolean hasMaxWait;
    private long longestStall = Long.MAX_VALUE;
    private long brokenAt;
    private long behindTaskAt;

    private static List<Holder<String>> holders(long... bytes) {
        return IntStream.range(0, bytes.length).mapToObj(i -> new Holder<>("task " + i, bytes[i])).toList();
    }

    /** The oldest request needs 10 bytes. */
    private Decision<String> after(double seconds) {
        Deadlock<String> deadlock = !allWait ? null
                : new Deadlock<>(10, repeatable, unrepeatable, mayYield, maySplit, isCertain, isHopeless);
        long now = START + (long) (seconds * SECOND);
        behindTaskAt = allWait ? behindTaskAt : now;
        return Policy.decide(new Snapshot<>(START, brokenAt, behindTaskAt, hasMaxWait, longestStall, deadlock), now,
                Timeouts.USUAL);
    }

    /** The seconds at which a stall is broken, and last that at which the request fails, within an hour. */
    private List<Integer> stepsOfAStall() {
        List<Integer> times = new ArrayList<>();
        Step step = Step.WAIT;
        for (int second = 0; second < 3600 && step != Step.TIME_OUT; second++) {
            step = after(second).step();
            if (step != Step.WAIT) {
                times.add(second);
                brokenAt = START + second * SECOND;
            }
        }
        return times;
    }

    @Test
    void theMildestStepThatIsLeftIsTaken() {
        repeatable = holders(1);
        unrepeatable = holders(10);
        mayYield = true;
        maySplit = true;
        assertThat(after(0).step()).isEqualTo(Step.ROLL_BACK);
        repeatable = List.of();
        assertThat(after(0).step()).isEqualTo(Step.YIELD);
        mayYield = false;
        assertThat(after(0).step()).isEqualTo(Step.SPLIT);
        maySplit = false;
        assertThat(after(0).step()).isEqualTo(Step.FAIL_VICTIMS);
    }

    @Test
    void asManyOfTheYoungestGiveWayAsMakeRoom() {
        unrepeatable = holders(4, 6, 20);
        assertThat(after(0).victims()).containsExactly("task 0", "task 1");
        repeatable = holders(4, Long.MAX_VALUE, 20);
        assertThat(after(0)).isEqualTo(new Decision<>(Step.ROLL_BACK, List.of("task 0", "task 1")));
    }

    @Test
    void nobodyFailsInVain() {
        unrepeatable = holders(4, 5);
        assertThat(after(0).step()).isEqualTo(Step.WAIT);
        unrepeatable = List.of();
        mayYield = true;
        assertThat(after(0).step()).isEqualTo(Step.WAIT);
        isHopeless = true;
        assertThat(after(0).step()).isEqualTo(Step.FAIL);
    }

    @Test
    void aHolderThatMayGoOnFailsOnlyAfterAStall() {
        unrepeatable = holders(10);
        isCertain = false;
        assertThat(after(0.9).step()).isEqualTo(Step.WAIT);
        assertThat(after(1).step()).isEqualTo(Step.FAIL_VICTIMS);
    }

    @Test
    void memoryOutsideTasksGetsThirtySeconds() {
        assertThat(stepsOfAStall()).containsExactly(2, 4, 8, 16, 30);
    }

    @Test
    void anOpenTaskGetsFiveMinutes() {
        allWait = false;
        assertThat(stepsOfAStall()).containsExactly(2, 4, 8, 16, 32, 64, 128, 256, 300);
    }

    @Test
    void aResultThatASlowTaskHasJustKeptGetsItsOwnThirtySeconds() {
        allWait = false;
        after(100);
        allWait = true;
        assertThat(after(129).step()).isNotEqualTo(Step.TIME_OUT);
        assertThat(after(130).step()).isEqualTo(Step.TIME_OUT);
    }

    @Test
    void aMaxWaitReplacesThoseBoundsButNotAStricterOne() {
        hasMaxWait = true;
        assertThat(stepsOfAStall()).endsWith(1024, 2048);
        longestStall = 5 * SECOND;
        assertThat(after(5).step()).isEqualTo(Step.TIME_OUT);
    }

    @Test
    void afterAStallAnInputIsSplitOnlyIfHalfFits() {
        assertThat(LongStream.of(0, 5, 6, 10, 11).filter(room -> Policy.splitsAfterStall(11, room)))
                .containsExactly(6L, 10L);
    }

    @Test
    void onlyANewHighOfRoomEndsAStall() {
        Stall stall = new Stall(new Account(null, "", 100), START);
        long now = START;
        for (long room : new long[] {5, 2, 5, 0, 4}) {
            assertThat(stall.observe(room, false, now += SECOND / 5)).isFalse();
        }
        assertThat(stall.beginPassing(now, Timeouts.USUAL)).isTrue();
        assertThat(stall.observe(6, false, now)).isTrue();
        assertThat(List.of(stall.letsPass(), stall.beginPassing(now + SECOND - 1, Timeouts.USUAL))).containsOnly(false);
    }
}
