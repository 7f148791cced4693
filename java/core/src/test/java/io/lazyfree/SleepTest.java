package io.lazyfree;

import static io.lazyfree.Fixtures.MIB;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lazyfree.internal.options.SleepGuard;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import javax.management.JMException;
import javax.management.MBeanOperationInfo;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.junit.jupiter.api.Test;

class SleepTest {
    private static final MBeanServer SERVER = ManagementFactory.getPlatformMBeanServer();

    /** Whether the pool slept as each call of the guard began, and as it ended. */
    private final List<Boolean> seenByGuard = new ArrayList<>();
    private GpuPool guarded;

    private GpuPool guarded(GpuPoolBuilder builder) {
        guarded = SleepGuard.attach(builder, swap -> {
            seenByGuard.add(guarded.isAsleep());
            swap.run();
            seenByGuard.add(guarded.isAsleep());
        }).build();
        return guarded;
    }

    private static List<String> operations(ObjectName name) throws JMException {
        return Arrays.stream(SERVER.getMBeanInfo(name).getOperations()).map(MBeanOperationInfo::getName).toList();
    }

    @Test
    void buffersKeepTheirAddressesAndBytes() {
        int[] read = new int[2];
        try (GpuPool pool = Fixtures.simulated().build(); DeviceBuffer buffer = pool.buffer(10 * MIB)) {
            buffer.copyFrom(new int[] {1, 2});
            pool.sleep();
            assertThat(pool.isAsleep()).isTrue();
            assertThat(pool.deviceFreeBytes()).isEqualTo(pool.device().totalBytes());
            assertThat(pool.stats().hostBytes()).isGreaterThanOrEqualTo(10 * MIB);
            buffer.copyFrom(new int[] {3});
            pool.wake();
            buffer.copyTo(read);
            assertThat(read).containsExactly(3, 2);
            assertThat(pool.stats().hostBytes()).isZero();
            assertThat(pool.stats().peakHostBytes()).isEqualTo(pool.stats().reservedBytes());
        }
    }

    @Test
    void aPoolWithoutPagesSaysWhyNotAndHoldsNobodyBack() {
        try (GpuPool pool = guarded(Fixtures.simulated().plainSegments(true))) {
            assertThatThrownBy(pool::sleep).isInstanceOf(UnsupportedOperationException.class)
                    .hasMessageContaining("segments");
            assertThat(seenByGuard).isEmpty();
        }
    }

    @Test
    void onlyAPoolWithAGuardOffersItInJmx() throws JMException {
        ObjectName name = new ObjectName("io.lazyfree:type=GpuPool,name=sleeper");
        try (GpuPool pool = Fixtures.simulated().jmxName("sleeper").build()) {
            assertThat(operations(name)).containsExactlyInAnyOrder("trim", "dump");
            pool.sleep();
        }
        try (GpuPool pool = guarded(Fixtures.simulated().jmxName("sleeper")); DeviceBuffer buffer = pool.buffer(MIB)) {
            SERVER.invoke(name, "sleep", null, null);
            assertThat(SERVER.getAttribute(name, "Asleep")).isEqualTo(true);
            assertThat((long) SERVER.getAttribute(name, "HostBytes")).isGreaterThanOrEqualTo(buffer.size());
            SERVER.invoke(name, "wake", null, null);
            assertThat(seenByGuard).containsExactly(false, true, true, false);
        }
    }

    @Test
    void nativeCodeGoesThroughTheGuardToo() throws IOException, InterruptedException {
        NativeClient.load();
        try (GpuPool pool = guarded(Fixtures.simulated())) {
            long pointer = NativeInterop.poolPointer(pool);
            assertThat(List.of(NativeClient.sleep(pointer), NativeClient.wake(pointer))).containsOnly(0);
            assertThat(seenByGuard).containsExactly(false, true, true, false);
        }
        GpuPoolBuilder refusing = SleepGuard.attach(Fixtures.simulated(), swap -> {
            throw new IllegalStateException("a capture is in progress");
        });
        try (GpuPool pool = refusing.build()) {
            assertThat(NativeClient.sleep(NativeInterop.poolPointer(pool))).isEqualTo(NativeClient.INVALID_STATE);
            assertThat(NativeClient.lastError()).contains("a capture is in progress");
            assertThat(pool.isAsleep()).isFalse();
        }
    }
}
