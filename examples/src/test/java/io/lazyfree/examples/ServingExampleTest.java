package io.lazyfree.examples;

import static org.assertj.core.api.Assertions.assertThatCode;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

class ServingExampleTest {
    /** The example throws if a request fails, or an answer differs. */
    @Test
    @Timeout(300)
    void noRequestFailsOnTheSimulatedDevice() {
        assertThatCode(() -> ServingExample.main(new String[] {"--simulated"})).doesNotThrowAnyException();
    }
}
