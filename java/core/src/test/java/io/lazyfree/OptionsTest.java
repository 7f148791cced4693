package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import io.lazyfree.internal.options.PoolOption;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class OptionsTest {
    @ParameterizedTest
    @CsvSource({"8g, 8 GiB", "8 GiB, 8 GiB", "512MB, 512 MiB", "' 1.5G ', 1.50 GiB", "4096, 4 KiB", "2Ti, 2 TiB",
        "7 bytes, 7 B", ".5k, 512 B", "0, 0 B"})
    void sizesAreReadAsPeopleTypeThem(String typed, String shown) {
        assertThat(ByteSize.format(ByteSize.parse(typed))).isEqualTo(shown);
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "g", "-1g", "8 gigs", "1,5g", "1.5", "1e9", "80%", "9999999P"})
    void whatIsNotASizeIsQuotedBack(String typed) {
        assertThatIllegalArgumentException().isThrownBy(() -> ByteSize.parse(typed))
                .withMessageContaining('"' + typed + '"');
    }

    @Test
    void optionsBuildThePoolThatTheyDescribe() {
        try (GpuPool pool = GpuPool.builder().option("simulated", "1g").option("LIMIT", "50 %")
                .option("initial-size", "10m").option("memory", "pinned-host").option("debug", "False").build()) {
            assertThat(pool.limit()).isEqualTo(512 * MIB);
            assertThat(pool.stats().reservedBytes()).isEqualTo(10 * MIB);
        }
    }

    @Test
    void theOrderOfOptionsDoesNotMatter() {
        List<String> options = new ArrayList<>(List.of("device=1", "simulated=1g", "limit=50%", "initialSize=10m",
                "headroom=0", "maxIdle=1g", "memory=managed", "strategy=pool", "debug=true", "frugal=true",
                "freeLeaks=true"));
        for (int seed = 0; seed < 20; seed++) {
            Collections.shuffle(options, new Random(seed));
            GpuPoolBuilder builder = GpuPool.builder();
            options.forEach(option -> builder.option(option.split("=")[0], option.split("=")[1]));
            try (GpuPool pool = builder.build()) {
                assertThat(List.of(pool.device().totalBytes(), pool.limit(), pool.stats().reservedBytes()))
                        .as("%s", options).containsExactly(1024 * MIB, 512 * MIB, 10 * MIB);
            }
        }
    }

    @Test
    void aSizeAndAShareAreOneSettingOfWhichTheLaterCounts() {
        GpuPoolBuilder builder = GpuPool.builder().simulated(1024 * MIB);
        try (GpuPool share = builder.limit(64 * MIB).limitShare(0.25).build();
                GpuPool size = builder.limit(32 * MIB).build()) {
            assertThat(List.of(share.limit(), size.limit())).containsExactly(256 * MIB, 32 * MIB);
        }
    }

    @ParameterizedTest
    @CsvSource({"false, 576", "true, 448"})
    void aFrugalPoolExchangesAnIdleSegmentRatherThanGrow(String frugal, long reserved) {
        GpuPoolBuilder builder = GpuPool.builder().simulated(1024 * MIB).plainSegments(true);
        try (GpuPool pool = builder.option("frugal", frugal).build()) {
            long idle = pool.allocate(128 * MIB);
            pool.allocate(192 * MIB);
            pool.free(idle);
            pool.allocate(256 * MIB);
            assertThat(pool.stats().reservedBytes()).isEqualTo(reserved * MIB);
        }
    }

    @Test
    void plainSegmentsDoNotMoveAndTakeNoPeerAccess() {
        GpuPoolBuilder builder = GpuPool.builder().simulated(1024 * MIB).frugal(true).option("plain-segments", "true");
        try (GpuPool pool = builder.build()) {
            long idle = pool.allocate(128 * MIB);
            pool.allocate(192 * MIB);
            pool.free(idle);
            pool.allocate(256 * MIB);
            assertThat(pool.stats().remaps()).isZero();
        }
        assertThatIllegalArgumentException().isThrownBy(builder.option("peerAccess", "true")::build)
                .withMessageContaining("cudaDeviceEnablePeerAccess");
        builder.plainSegments(false).build().close();
    }

    @Test
    void aTracesOptionsAreSetButCannotChooseADeviceOrAFile() {
        GpuPoolBuilder builder = GpuPool.builder().simulated(1024 * MIB);
        PoolOption.applyRecorded(builder, Map.of(
                "limit", "8388608", "delayReuse", "true", "newer", "1", "simulated", "2g", "trace", "/no/such/file"));
        try (GpuPool pool = builder.build()) {
            assertThat(List.of(pool.limit(), pool.device().totalBytes())).containsExactly(8 * MIB, 1024 * MIB);
            long freed = pool.allocate(256);
            pool.free(freed);
            assertThat(pool.allocate(256)).isNotEqualTo(freed);
        }
    }

    @ParameterizedTest
    @CsvSource({"30, PT30S", "30s, PT30S", "500 ms, PT0.5S", "5m, PT5M", "5MIN, PT5M", "2h, PT2H", "1d, PT24H",
        "off, PT0S", "0, PT0S", "999999999999999999d, PT9000000H"})
    void anIdleTimeoutIsReadAsPeopleTypeIt(String typed, Duration meant) {
        GpuPoolBuilder builder = GpuPool.builder().simulated(1024 * MIB).option("idle-timeout", typed);
        assertThat(builder.nativeSettings())
                .isEqualTo(GpuPool.builder().simulated(1024 * MIB).idleTimeout(meant).nativeSettings());
        builder.build().close();
    }

    @Test
    void anIdleTimeoutCannotBeNegative() {
        assertThatIllegalArgumentException().isThrownBy(() -> GpuPool.builder().idleTimeout(Duration.ofSeconds(-1)))
                .withMessageContaining("idle timeout");
    }

    @Test
    void aPoisonedBufferReadsAsNaN() {
        try (GpuPool pool = GpuPool.builder().simulated(MIB << 10).option("poison", "true").build();
                DeviceBuffer buffer = pool.buffer(8)) {
            ByteBuffer bytes = ByteBuffer.allocate(8);
            buffer.copyTo(bytes.array());
            assertThat(bytes.getDouble(0)).isNaN();
            assertThat(bytes.getFloat(4)).isNaN();
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "limt | 1g | the options are device, simulated, strategy, memory, limit,",
        "strategy | async | option strategy: \"async\" is not one of [pool, driver_pool, eager]",
        "limit | 120% | option limit: a share must be above 0",
        "freeLeaks | yes | option freeLeaks: \"yes\" is not one of [true, false]",
        "idleTimeout | soon | option idleTimeout: \"soon\" is not a time, such as 30s",
        "device | first | option device: \"first\" is not a GPU's number",
    })
    void aMistakeNamesTheValidChoices(String name, String value, String message) {
        assertThatIllegalArgumentException().isThrownBy(() -> GpuPool.builder().option(name, value))
                .withMessageContaining(message);
    }
}
