package io.lazyfree.tools.trace;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ClockTest {
    private final Clock clock = new Clock();

    private void read(String... cells) {
        for (String cell : cells) {
            clock.advance(new TraceRow(2, 1, TraceCells.time(cell), TraceRow.Action.FREE, 1, 1, 0, ""));
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            10:00:00.25/10:00:01:750000                          | 1500     | 10:00:01.750
            23:59:59.9/00:00:00.1                                | 200      | 00:00:00.100 on day 2
            23:59:59.9/00:00:00.1/23:59:59.95/00:00:00.2         | 300      | 00:00:00.200 on day 2
            22:00:00/09:00:00/21:00:00/01:00:00                  | 97200000 | 01:00:00.000 on day 3
            10:00:02/10:00:01/10:00:03                           | 1000     | 10:00:03.000
            11:59:59 AM/#VALUE!/12:00:01 PM/2026-03-02 12:00:02,5 | 3500     | 12:00:02.500
            """)
    void runsForwardAndAcrossMidnight(String cells, long millis, String end) {
        read(cells.split("/"));
        assertThat(clock.isKnown()).isTrue();
        assertThat(clock.elapsed()).isEqualTo(1000 * millis);
        assertThat(clock.show(clock.elapsed())).isEqualTo(end);
    }

    @Test
    void aMarkedDayCountsEvenAfterDaysOfSilence() {
        clock.setDay(1_772_452_800_000_000L);
        read("12:00:00");
        clock.setDay(1_772_668_800_000_000L);
        read("12:00:01");
        assertThat(clock.show(0)).isEqualTo("2026-03-02 12:00:00.000 UTC");
        assertThat(clock.iso(clock.elapsed())).isEqualTo("2026-03-05T12:00:01Z");
    }

    @Test
    void timesThatASpreadsheetCutAreNotShown() {
        read("21:19.9", "0.598148", "14:21:20");
        assertThat(clock.isKnown()).isFalse();
        assertThat(clock.note()).get().asString().contains("not shown", "2 rows");
    }
}
