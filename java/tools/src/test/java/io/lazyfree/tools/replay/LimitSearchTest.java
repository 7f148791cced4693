package io.lazyfree.tools.replay;

import static io.lazyfree.tools.replay.LimitSearch.LARGEST;
import static io.lazyfree.tools.replay.LimitSearch.STEP;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class LimitSearchTest {
    @ParameterizedTest
    @ValueSource(longs = {3, 4, 10, 11, 12, 1000, 65_537, LARGEST / STEP})
    void findsTheThresholdInFewTrials(long steps) throws IOException {
        List<Long> tried = new ArrayList<>();
        assertThat(LimitSearch.smallest(2 * STEP + 1, 8, limit -> tried.add(limit) && limit >= steps * STEP))
                .hasValue(steps * STEP);
        assertThat(tried).hasSizeLessThan(50).doesNotHaveDuplicates().allMatch(limit -> limit % STEP == 0);
    }

    @Test
    void findsALimitNearThePeakThatLargerOnesDoNotMatch() throws IOException {
        assertThat(LimitSearch.smallest(STEP, 8, limit -> limit == 6 * STEP || limit > 50 * STEP)).hasValue(6 * STEP);
    }

    @Test
    void givesUpAtItsBound() throws IOException {
        assertThat(LimitSearch.smallest(STEP, 8, limit -> false)).isEmpty();
        assertThat(LimitSearch.smallest(Long.MAX_VALUE, 8, limit -> true)).isEmpty();
    }
}
