package io.lazyfree.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import java.util.List;
import java.util.OptionalInt;
import org.apache.spark.SparkConf;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ConfigurationTest {
    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            3            |                    | 3
            3            | 3                  | 0
            0            | 1, 0               | 1
            10           | 1,10               | 1
            GPU-8f3a-77  | GPU-11,GPU-8f3a-77 | 1
            GPU-8f3a-77  | GPU-8f             | 0
            MIG-5c       | MIG-4b,MIG-5c      | 1
            """)
    void anAddressBecomesItsPositionAmongTheVisibleDevices(String address, String visible, int ordinal) {
        assertThat(Gpu.select(List.of(address), OptionalInt.empty(), visible, true))
                .containsExactly(new Gpu(address, ordinal));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            0        | 2,3      | does not offer
            0        | ''       | does not offer
            1        | 0,-1,1   | does not offer
            0        | GPU-8f3a | does not offer
            GPU-8f3a |          | not a number
            """)
    void anAddressIsNeverGuessed(String address, String visible, String cause) {
        assertThatIllegalArgumentException()
                .isThrownBy(() -> Gpu.select(List.of(address), OptionalInt.empty(), visible, true))
                .withMessageContainingAll(address, cause);
    }

    @Test
    void aChosenDeviceStandsForTheOneAssignedGpu() {
        assertThat(Gpu.select(List.of("5"), OptionalInt.of(0), "GPU-8f3a", false)).containsExactly(new Gpu("5", 0));
        assertThatIllegalArgumentException()
                .isThrownBy(() -> Gpu.select(List.of("4", "5"), OptionalInt.of(0), null, false))
                .withMessageContaining("spark.lazyfree.device");
    }

    @ParameterizedTest
    @CsvSource({"limit, plenty", "device, -1", "strategy, best", "trace, ''", "trace, /", "max-idle, 2g",
        "maxWait, soon", "maxWait, -1s", "idleTimeout, soon"})
    void aBadPropertyIsNamed(String name, String value) {
        SparkConf conf = new SparkConf(false).set("spark.lazyfree.maxIdle", "1g").set("spark.lazyfree." + name, value);
        assertThatIllegalArgumentException().isThrownBy(() -> Settings.read(conf))
                .withMessageStartingWith("spark.lazyfree." + name.substring(0, 3));
    }
}
